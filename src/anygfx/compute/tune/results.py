"""What a tuning run leaves in its folder, and what went wrong in it."""

from collections.abc import Iterable
from pathlib import Path

from anygfx._support import files
from anygfx.compute.ops import store
from anygfx.compute.ops.measure import DEFAULT
from anygfx.compute.tune import reports
from anygfx.compute.tune.journal import Journal


def write_results(
    journal: Journal, output: Path, install: bool, logic: Iterable[tuple[str, str]]
) -> list[reports.Row]:
    """Writes the choices, reports and logic. They follow from the journal, so can always be rewritten."""
    rows = reports.rows_of(journal)
    choices = [
        (winner.gpu, winner.problem, store.Entry(winner.candidate, winner.method, winner.cost))
        for standing in journal.standings.values()
        if (winner := standing.winner()) and winner.cost
    ]
    for choice in choices:
        store.save_in(output / "choices", *choice)
    texts = {"results.csv": reports.as_csv(rows), "report.html": reports.as_html(rows)}
    texts |= {f"logic/{name}": text for name, text in logic}
    for name, text in texts.items():
        (output / name).parent.mkdir(exist_ok=True)
        files.write(output / name, text.encode(errors="replace"), sync=False)
    for choice in choices if install else ():
        store.install(*choice)
    return rows


def mistakes_in(journal: Journal) -> list[str]:
    return [
        f"{record.description} with {record.candidate} on {record.gpu}: {record.status}: {record.detail}"
        for standing in journal.standings.values()
        for record in standing.records.values()
        if record.status in ("wrong", "fault", "hang") or (record.candidate == DEFAULT and not record.cost)
    ]
