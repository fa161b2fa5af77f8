"""Run stock rocBLAS on the virtual GPU with a library made only of anygfx's kernels.

    python scripts/check_own_library.py STACKS STACK:GPU...

For each, such as forky:gfx1103, it builds the whole library, ports rocBLAS if that has no code for the GPU,
and runs rocblas-bench in s, d, c, z and h and a twentieth of rocblas-test's small GEMMs. Each takes about
five minutes of one core. The exit status is 1 if anything failed.
"""

from __future__ import annotations

import json
import platform
import shlex
import sys
import tempfile
from pathlib import Path

from check_ports import anygfx, computes, sample
from conformance import GEMM_SHAPES, GEMM_TOLERANCES

BENCHES = {
    f"-f gemm -r {precision} -m 264 -n 135 -k 139 --lda 267 --ldb 267 --ldc 265 --alpha 2 --beta 3 "
    f"--transposeA {ways[0]} --transposeB {ways[1]} --initialization hpl": GEMM_TOLERANCES[precision]
    for precision, ways in GEMM_SHAPES.items()
}


def trial(stack: Path, gpu: str, folder: Path) -> tuple[bool, str]:
    built = anygfx("tensile", "create", "--architecture", gpu, "--rocblas", stack, folder)
    if built.returncode:
        return False, built.stderr
    libraries, lines = stack / "usr/lib" / f"{platform.machine()}-linux-gnu", []
    if json.loads(anygfx("check", libraries, "--gpu", gpu, "--json").stdout)["verdict"] != "native":
        anygfx("port", libraries, "--gpu", gpu, "-o", folder / "port")
        lines.append(f". {shlex.quote(str(folder / 'port/env.sh'))}")
    lines.append(f"export ROCBLAS_TENSILE_LIBPATH={shlex.quote(str(folder / 'library'))}")
    (folder / "env.sh").write_text("\n".join(lines) + "\n")
    is_right = computes(stack, gpu, folder, BENCHES)
    is_good, summary = sample(stack, gpu, folder)
    return (
        is_right and is_good,
        f"{'ported; ' * (len(lines) > 1)}rocblas-bench {'right' if is_right else 'FAILS'}; {summary}",
    )


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    passed = []
    for name, _, gpu in (each.partition(":") for each in sys.argv[2:]):
        with tempfile.TemporaryDirectory() as folder:
            is_good, summary = trial(Path(sys.argv[1], name).absolute(), gpu, Path(folder))
        passed.append(is_good)
        print(f"{name} on {gpu}: {summary}", flush=True)
    sys.exit(not all(passed))
