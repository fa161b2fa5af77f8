"""Stock rocBLAS's counted work with its own GEMM kernels and with ours, on the virtual GPU.

    python benchmarks/own_library.py STACKS/forky GPU OUT/library

OUT is from `anygfx tensile create --architecture GPU --rocblas STACKS/forky OUT`. Counts are not times.
"""

import json
import os
import subprocess
import sys

SIZES = "-m 1024 -n 1024 -k 1024 -i 1 -j 0"
HALVES = " ".join(f"--{matrix}_type f16_r" for matrix in "abcd")
PROBLEMS = {
    "SGEMM": "-f gemm -r s",
    "HGEMM": "-f gemm -r h",
    "HHS": f"-f gemm_ex {HALVES} --compute_type f32_r",
}


def wave_instructions(stack: str, gpu: str, problem: str, **environment: str) -> int:
    run = [sys.executable, "-m", "anygfx", "run", "--gpu", gpu, "--stats", "--json", "--", f"{stack}/run"]
    words = [*run, "rocblas-bench", *problem.split(), *SIZES.split()]
    report = json.loads(
        subprocess.run(words, env=os.environ | environment, capture_output=True, check=True).stdout
    )
    return sum(
        each["wave_instructions"] for each in report["runs"][0]["kernels"] if each["name"].startswith("Cijk")
    )


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    stack, gpu, library = sys.argv[1:]
    for name, problem in PROBLEMS.items():
        theirs = wave_instructions(stack, gpu, problem)
        ours = wave_instructions(stack, gpu, problem, ROCBLAS_TENSILE_LIBPATH=library)
        print(f"{gpu} {name:6} ours {ours:12,}  its own {theirs:12,}  ratio {ours / theirs:.3f}", flush=True)
