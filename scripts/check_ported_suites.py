"""Port AMD's own test programs, and run a sample of their cases on virtual GPUs.

    python scripts/fetch_stacks.py STACKS --with-programs
    python scripts/check_ported_suites.py STACKS RESULTS.json [--only REGEX]

Each program is ported once, for both GPUs. The same files then run on those and on their donors. The
control is a port with `--device-only`, which shows whether the sample can fail. What has run rightly is not
run again. The exit status is 1 if a case failed outside the control.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from conformance import Bench, Tally, gtest, load, save

from anygfx.targets import TARGETS

PORTED, DONORS = ("gfx1031", "gfx1103"), ("gfx1030", "gfx1102")
CONTROL = "control"


class Sample(NamedTuple):
    suite: str
    program: str
    cases: str
    """Patterns, between colons. Each rocPRIM case runs at some dozen sizes, up to about 2^20 items."""


SAMPLES = (
    Sample("rocPRIM", "test_device_reduce", "*ReduceTests/[02].Reduce[SM]*m"),
    Sample("rocPRIM", "test_device_scan", "*ScanTests/[23].[IE]*clusiveScan"),
    Sample("rocPRIM", "test_device_segmented_scan", "*/0.InclusiveScan"),
    Sample("rocPRIM", "test_device_radix_sort", "Id8[01]/*.Sort[KP]????:Id8[01]/*.SortKeys"),
    Sample("rocPRIM", "test_device_partition", "*PartitionTests/0.Flagged:*PartitionTests/[01].Predicate"),
    Sample("rocThrust", "test_thrust_reduce", "TestReduce:TestReduceWithOperator"),
    Sample("rocThrust", "test_thrust_scan", "TestInclusiveScan32:TestExclusiveScan32"),
    Sample("rocThrust", "test_thrust_sort", "TestSortAscendingKey:TestSortDescendingKey"),
    Sample(
        "rocSPARSE",
        "rocsparse-test",
        "quick/c[so][ro]sort*f32_r_500_*_rand:quick/csr2csc*f32_r_872_*_rand_0:"
        "quick/csrgemm.*f32_r_647_523_254_*_rand:quick/csrsv.*f32_r_187_*_NT_*_rand_0",
    ),
)
# Debian's clang 21 miscompiled Flagged cases 0 to 2 for gfx11: case 0 never tests the 3 of its 13 flags
# that lie in the high half of a register. They fail on the donor with no port too, so 3 takes their place.
SUBSTITUTES = {"forky": ("PartitionTests/0.Flagged", "PartitionTests/3.Flagged")}


def expanded(patterns: str) -> Iterator[str]:
    """GoogleTest has no sets of characters."""
    for pattern in patterns.split(":"):
        if match := re.search(r"\[(\w+)\]", pattern):
            for letter in match[1]:
                yield from expanded(pattern[: match.start()] + letter + pattern[match.end() :])
        else:
            yield pattern


def files_of(stack: Path, sample: Sample) -> list[Path]:
    libraries = stack.glob("usr/lib/*/librocsparse.so.?") if sample.suite == "rocSPARSE" else ()
    return [*stack.glob(f"usr/libexec/rocm/*/{sample.program}"), *libraries]


def port(files: list[Path], folder: Path, *options: str) -> None:
    gpus = [word for gpu in PORTED for word in ("--gpu", gpu)]
    command = [sys.executable, "-m", "anygfx", "port", *files, *gpus, "-o", folder, *options]
    done = subprocess.run(command, capture_output=True, text=True)
    if not (folder / files[0].name).exists() or (done.returncode and not options):
        sys.exit(done.stdout + done.stderr)


def run(stack: Path, sample: Sample, folder: Path, bench: Bench) -> Tally:
    program = str(folder / sample.program)
    cases = list(expanded(sample.cases.replace(*SUBSTITUTES.get(stack.name, ("", "")))))
    if sample.suite == "rocThrust":
        ran, output = bench.run(stack.name, program, *cases)
        passed = re.search(r"0 failures, 0 known failures, 0 errors, and (\d+) passes", output)
        return Tally(int(passed[1])) if passed and not ran.status else Tally(failed=[ran.summary])
    command, environment = [program, f"--gtest_filter={':'.join(cases)}"], {"LD_LIBRARY_PATH": str(folder)}
    if sample.suite == "rocSPARSE":
        data = next(stack.glob("usr/share/*/data/rocsparse_test.data"))
        environment["ROCSPARSE_CLIENTS_TEST_DATA_DIR"] = f"{data.parent}/"
        command += ["--data", str(data)] if stack.name == "forky" else []  # 6.4 doesn't read the variable
    return gtest(stack.name, command, bench, **environment)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stacks", type=Path, metavar="STACKS")
    parser.add_argument("results", type=Path, metavar="RESULTS.json")
    parser.add_argument("--only", type=re.compile, default="", metavar="REGEX", help="of stack/program/GPU")
    options = parser.parse_args()
    stacks = [options.stacks.absolute() / name for name in ("experimental", "forky")]
    if missing := [stack.name for stack in stacks if not files_of(stack, SAMPLES[0])]:
        parser.error(f"{missing[0]} has no tests: run scripts/fetch_stacks.py with --with-programs")
    (logs := options.results.with_suffix(".logs")).mkdir(parents=True, exist_ok=True)
    failures = 0
    for stack, sample in ((stack, sample) for sample in SAMPLES for stack in stacks):
        if not (files := files_of(stack, sample)):
            print(f"{stack.name} has no {sample.program}")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            for gpu in (*PORTED, *DONORS, CONTROL):
                name = f"{stack.name}/{sample.program}/{gpu}"
                earlier = load(options.results).get(name)
                if not options.only.search(name) or (earlier and (gpu == CONTROL or not earlier["failed"])):
                    continue
                folder = Path(scratch, CONTROL if gpu == CONTROL else "ported")
                if not folder.exists():
                    port(files, folder, *(["--device-only"] if gpu == CONTROL else []))
                target = TARGETS[PORTED[0] if gpu == CONTROL else gpu]
                tally = run(
                    stack, sample, folder, Bench(stack.parent, target, logs / name.replace("/", "-"), 1)
                )
                if not tally.passed and not tally.failed:
                    tally.failed.append("no case ran")
                save(options.results, name, vars(tally))
                failures += gpu != CONTROL and bool(tally.failed)
                print(f"{name}: {tally.passed} passed, {len(tally.failed)} failed", flush=True)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
