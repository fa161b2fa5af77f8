"""Adds what is new in the public interface to the listings in tests/interface. It needs the `test` extra."""

import argparse
import importlib.util
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from interface.listings import FRAMEWORKS, LISTINGS, file_of, pinned


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--breaking", action="store_true", help="also accept changes to what was never released"
    )
    is_breaking_allowed, refused = parser.parse_args().breaking, False
    for name, lines_of in LISTINGS.items():
        if name in FRAMEWORKS and not importlib.util.find_spec(name):
            print(f"{name} isn't installed, so its listing stays")
            continue
        lines = list(lines_of())
        if (gone := [line for line in pinned(name) if line not in lines]) and not is_breaking_allowed:
            print(f"{name}: users may rely on these, so it takes --breaking:", *gone, sep="\n  ")
            refused = True
        else:
            file_of(name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    sys.exit(refused)


if __name__ == "__main__":
    main()
