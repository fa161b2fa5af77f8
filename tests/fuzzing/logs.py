"""A log, as `explain` and `tune` read it."""

from enable.diagnose.test_explain import MESSAGES
from fuzzing.configs import plan_workload
from fuzzing.texts import in_some_forms, one_use, saved_as, with_odd_word
from saved_text import CALLS_LOG, ERROR_LOG

from anygfx.cli import explain

mutate = with_odd_word


def seeds() -> list[bytes]:
    return in_some_forms(ERROR_LOG, CALLS_LOG) + ["\n".join(logs).encode() for logs in MESSAGES.values()]


def one_input(data: bytes) -> None:
    with saved_as("a.log", data) as path:
        with one_use():
            explain.command(path, (None, "780M", "gfx906")[len(data) % 3], as_json=len(data) % 2 == 0)
        plan_workload(path)
