"""Hold `anygfx check`'s verdicts on the stock stacks against what then happens on the virtual GPU.

    python scripts/check_ports.py STACKS [--stack NAME]... [--gpu G]... [--sample]

`native` must compute as it is. `portable` must fail as it is, and compute once ported. `unsupported` must
fail, and `port` must refuse it. Computing means a right SGEMM and HGEMM, which take Tensile's kernels, and
a right SAXPY, which takes the library's own. `--sample` also runs a twentieth of rocblas-test's small GEMMs
on each port, where the stack has that program. The exit status is 1 if a verdict was wrong.
"""

from __future__ import annotations

import argparse
import json
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from fetch_stacks import STACKS

# At least one chip of every family, with and without code of its own.
GPUS = """
    gfx803 gfx900 gfx902 gfx904 gfx906 gfx908 gfx90a gfx90c gfx942 gfx1010 gfx1012 gfx1030 gfx1031 gfx1035
    gfx1100 gfx1102 gfx1103 gfx1150 gfx1151 gfx1201
"""
BENCHES = {
    "-f gemm -r s -m 70 -n 66 -k 40 --initialization hpl": 1e-5,
    "-f gemm -r h -m 70 -n 66 -k 40 --initialization hpl": 1e-2,
    "-f axpy -r s -n 1000": 1e-5,
}
SHARDING = ["env", "GTEST_TOTAL_SHARDS=20", "GTEST_SHARD_INDEX=0"]


def anygfx(*words: object) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "anygfx", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace")


def run(gpu: str, port: Path | None, *command: object) -> subprocess.CompletedProcess[str]:
    sourcing = ["sh", "-c", '. "$0" && exec "$@"', port / "env.sh"] if port else []
    return anygfx("run", "--gpu", gpu, "--timeout", 3600, "--", *sourcing, *command)


def computes(stack: Path, gpu: str, port: Path | None = None, benches: dict[str, float] = BENCHES) -> bool:
    for arguments, tolerance in benches.items():
        done = run(gpu, port, stack / "run", "rocblas-bench", *arguments.split(), "-v", 1, "-i", 1, "-j", 0)
        table = re.search(r"^(.*norm_error.*)\n(.*)", done.stdout, re.M)
        cells = zip(table[1].split(","), table[2].split(","), strict=False) if table else ()
        errors = [float(value) for name, value in cells if "error" in name]
        if done.returncode or not errors or not all(each < tolerance for each in errors):
            return False
    return True


def sample(stack: Path, gpu: str, port: Path) -> tuple[bool, str]:
    cases = next((stack / "usr/share").rglob("rocblas_gtest.data"), None)
    if cases is None:
        return True, "rocblas-test was not run, as the stack lacks it"
    test = stack / "run", "rocblas-test", "--data", cases, "--gtest_filter=*quick_gemm_small*"
    done = run(gpu, port, *SHARDING, *test)
    passed = re.search(r"\[  PASSED  \] (\d+)", done.stdout)
    is_good = bool(passed) and not done.returncode
    return is_good, f"{passed[1] if passed else 0} cases pass{'' if is_good else ', and some FAIL'}"


def trial(stack: Path, gpu: str, with_sample: bool) -> tuple[bool, list[str]]:
    folder = stack / "usr/lib" / f"{platform.machine()}-linux-gnu"
    report = json.loads(anygfx("check", folder, "--gpu", gpu, "--json").stdout)
    verdict, as_it_is = report["verdict"], computes(stack, gpu)
    agrees, ported = as_it_is == (verdict == "native"), ""
    if verdict != "native":
        with tempfile.TemporaryDirectory() as name:
            anygfx("port", folder, "--gpu", gpu, "--force", "-o", name)
            if not Path(name, "env.sh").exists():
                agrees, ported = agrees and verdict == "unsupported", "refused"
            else:
                is_right = computes(stack, gpu, Path(name))
                # A partial port may or may not have the kernels that these few runs take.
                agrees &= verdict == "partial" or (verdict == "portable" and is_right)
                ported = "right" if is_right else "fails"
                if with_sample and is_right:
                    is_good, summary = sample(stack, gpu, Path(name))
                    agrees, ported = agrees and is_good, f"{ported}; {summary}"
    donor = f" from {report['donor']}" if report["donor"] else ""
    return agrees, [verdict + donor, "right" if as_it_is else "fails", ported]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stacks", type=Path, metavar="STACKS", help="as scripts/fetch_stacks.py fills it")
    parser.add_argument("--stack", action="append", choices=STACKS, help="by default all")
    parser.add_argument("--gpu", action="append", metavar="G", help="by default some of every family")
    parser.add_argument("--sample", action="store_true", help="takes two minutes more for each port")
    options = parser.parse_args()
    stacks = [options.stacks.absolute() / name for name in options.stack or STACKS]
    if missing := [each.name for each in stacks if not (each / "run").exists()]:
        parser.error(f"{options.stacks} has no {missing[0]}: run scripts/fetch_stacks.py")
    print("| GPU | Stack | Verdict | As it is | Ported | Agree |\n" + "| --- " * 6 + "|")
    wrong = 0
    for gpu in options.gpu or GPUS.split():
        for stack in stacks:
            agrees, cells = trial(stack, gpu, options.sample)
            wrong += not agrees
            print(f"| {' | '.join([gpu, stack.name, *cells, 'yes' if agrees else 'NO'])} |", flush=True)
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
