"""Fuzzes one of anygfx's readers with atheris: `pip install -e '.[test,fuzz]'`.

A target is a module in tests/fuzzing. `seeds()` gives sound samples, and `one_input(data)` may raise only
`anygfx.Error`. It may add `mutate(data, random)`, for formats that changed bytes seldom get far into.
"""

import argparse
import contextlib
import hashlib
import importlib
import random
import re
import subprocess
import sys
from pathlib import Path

import platformdirs

TESTS = Path(__file__).resolve().parents[1] / "tests"
NAMES = sorted(
    path.stem for path in (TESTS / "fuzzing").glob("*.py") if "\ndef one_input(" in path.read_text("utf-8")
)
SECONDS_AN_INPUT = 30
MEMORY_MIB = 1024


def fuzz(name: str, folder: Path, seconds: int) -> None:
    """libFuzzer ends the process itself."""
    import atheris

    sys.path.insert(0, str(TESTS))
    with atheris.instrument_imports(include=["anygfx"]):
        from anygfx import Error

        target = importlib.import_module(f"fuzzing.{name}")

    corpus, seeds = folder / "corpus", target.seeds()
    corpus.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)

    def one_input(data: bytes) -> None:
        with contextlib.suppress(Error):
            target.one_input(data)

    def mutate(data: bytes, most_bytes: int, seed: int) -> bytes:
        chance = random.Random(seed)
        if hasattr(target, "mutate") and chance.random() < 0.7:
            return target.mutate(data, chance)[:most_bytes]
        return atheris.Mutate(data, most_bytes)

    options = {
        "max_total_time": seconds,
        "timeout": SECONDS_AN_INPUT,
        "rss_limit_mb": MEMORY_MIB,
        "max_len": max(4096, 2 * max(map(len, seeds))),
        "artifact_prefix": f"{folder}/",
    }
    flags = [f"-{option}={value}" for option, value in options.items()]
    atheris.Setup([sys.argv[0], *flags, str(corpus)], one_input, custom_mutator=mutate)
    atheris.Fuzz()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument(
        "--folder",
        type=Path,
        default=platformdirs.user_cache_path("anygfx-fuzz"),
        help="for each target's corpus, findings and log (default: %(default)s)",
    )
    parser.add_argument("--here", action="store_true", help="show libFuzzer's own output, not a summary")
    arguments = parser.parse_args()
    folder = arguments.folder / arguments.name
    if arguments.here:
        fuzz(arguments.name, folder, arguments.seconds)

    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "log", "wb") as file:
        status = subprocess.call([sys.executable, *sys.argv, "--here"], stdout=file, stderr=file)
    log = (folder / "log").read_text("utf-8", "replace")
    progress = list(re.finditer(r"^#(\d+)\s.*?cov: (\d+).*\n", log, re.MULTILINE))
    if status or not progress:
        print(log[progress[-1].end() if progress else 0 :][-6000:])
    runs, edges = map(int, progress[-1].groups()) if progress else (0, 0)
    outcome = f"FAILED; see {folder}" if status else f"no finding in {arguments.seconds} s"
    print(f"{arguments.name}: {runs:,} runs, {edges:,} edges covered, {outcome}")
    return int(status != 0)


if __name__ == "__main__":
    sys.exit(main())
