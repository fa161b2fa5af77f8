"""Run stock rocBLAS on the virtual GPU with a library made only of anygfx's kernels.

    python scripts/check_own_library.py STACKS STACK:GPU... [--logic DIR]

For each, such as forky:gfx1103, it builds the whole library, ports rocBLAS if that has no code for the GPU,
and runs rocblas-bench in s, d, c, z and h and a twentieth of rocblas-test's small GEMMs. Each takes about
five minutes of one core. With --logic, it builds only what those logic files cover, as rocBLAS's CMake would,
and runs rocblas-bench in s, c and h, untransposed. The exit status is 1 if anything failed.
"""

from __future__ import annotations

import argparse
import json
import platform
import shlex
import sys
import tempfile
from pathlib import Path

from check_ports import anygfx, computes, sample
from conformance import GEMM_SHAPES, GEMM_TOLERANCES

CMAKE_FLAGS = """
    --merge-files --separate-architectures --lazy-library-loading --no-short-file-names
    --no-library-print-debug --code-object-version=default --cxx-compiler=hipcc --library-format=msgpack
"""


def benches(transposes: dict[str, str]) -> dict[str, float]:
    return {
        f"-f gemm -r {precision} -m 264 -n 135 -k 139 --lda 267 --ldb 267 --ldc 265 --alpha 2 --beta 3 "
        f"--transposeA {ways[0]} --transposeB {ways[1]} --initialization hpl": GEMM_TOLERANCES[precision]
        for precision, ways in transposes.items()
    }


def trial(stack: Path, gpu: str, folder: Path, logic: Path | None) -> tuple[bool, str]:
    paths = [*CMAKE_FLAGS.split(), logic, folder, "HIP"] if logic else [folder]
    built = anygfx("tensile", "create", "--architecture", gpu, "--rocblas", stack, *paths)
    if built.returncode:
        return False, built.stderr
    libraries, lines = stack / "usr/lib" / f"{platform.machine()}-linux-gnu", []
    if json.loads(anygfx("check", libraries, "--gpu", gpu, "--json").stdout)["verdict"] != "native":
        anygfx("port", libraries, "--gpu", gpu, "-o", folder / "port")
        lines.append(f". {shlex.quote(str(folder / 'port/env.sh'))}")
    lines.append(f"export ROCBLAS_TENSILE_LIBPATH={shlex.quote(str(folder / 'library'))}")
    (folder / "env.sh").write_text("\n".join(lines) + "\n")
    is_right = computes(stack, gpu, folder, benches(dict.fromkeys("sch", "NN") if logic else GEMM_SHAPES))
    is_good, summary = (True, "from logic") if logic else sample(stack, gpu, folder)
    return (
        is_right and is_good,
        f"{'ported; ' * (len(lines) > 1)}rocblas-bench {'right' if is_right else 'FAILS'}; {summary}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stacks", type=Path)
    parser.add_argument("pairs", nargs="+", metavar="STACK:GPU")
    parser.add_argument("--logic", type=Path)
    options = parser.parse_args()
    passed = []
    for name, _, gpu in (each.partition(":") for each in options.pairs):
        with tempfile.TemporaryDirectory() as folder:
            is_good, summary = trial((options.stacks / name).absolute(), gpu, Path(folder), options.logic)
        passed.append(is_good)
        print(f"{name} on {gpu}: {summary}", flush=True)
    sys.exit(not all(passed))
