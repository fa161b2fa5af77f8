"""`anygfx check` and `anygfx port` on a gigabyte librocblas, against LLVM merely unpacking it, and a copy.

python benchmarks/check_and_port.py STACKS/forky/usr/lib/x86_64-linux-gnu/librocblas.so.4

Each figure is the median of three interleaved rounds, with the file in the page cache.
"""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measured(command: list[str], library: Path, statuses: tuple[int, ...]) -> tuple[float, float]:
    """Seconds and peak megabytes, in a fresh folder that has a link to the library."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "library.so").symlink_to(library)  # llvm-objdump unpacks beside its input
        started = time.perf_counter()
        child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
    if os.waitstatus_to_exitcode(status) not in statuses:
        sys.exit(f"{' '.join(command)} failed")
    return seconds, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("library", type=Path)
    parser.add_argument("--objdump", default="/usr/lib/llvm-22/bin/llvm-objdump")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not shutil.which(options.objdump):
        parser.error(f"there is no {options.objdump}")
    anygfx = [sys.executable, "-m", "anygfx"]
    commands = {
        "llvm-objdump --offloading": ([options.objdump, "--offloading", "library.so"], (0,)),
        "check, gfx1103": ([*anygfx, "check", "library.so", "--gpu", "gfx1103"], (1,)),
        "check, gfx1150 (decodes all)": ([*anygfx, "check", "library.so", "--gpu", "gfx1150"], (1,)),
        "port, gfx1103": ([*anygfx, "port", "library.so", "--gpu", "gfx1103", "-o", "out"], (0,)),
        "cp and sync": (["sh", "-c", "cp library.so copy && sync copy"], (0,)),
    }
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    for _ in range(options.rounds):
        for name, (command, statuses) in commands.items():
            runs[name].append(measured(command, options.library.resolve(), statuses))
    seconds = {name: statistics.median(each for each, _ in rounds) for name, rounds in runs.items()}
    print("| Command | Seconds | Against llvm-objdump | Peak memory |\n" + "| --- " * 4 + "|")
    for name, rounds in runs.items():
        ratio, memory = seconds[name] / next(iter(seconds.values())), max(each for _, each in rounds)
        print(f"| {name} | {seconds[name]:.1f} | {ratio:.2f} | {memory:.0f} MiB |")


if __name__ == "__main__":
    main()
