"""The work that our SGEMM does, beside that of stock rocBLAS's tuned kernel, counted on the virtual GPU.

    python benchmarks/against_tensile.py STACKS/forky [GPU...]

Counts are not times. They are the best sign of speed on AMD that can be had without a card.
"""

import json
import subprocess
import sys
from pathlib import Path

from anygfx.binary.code_object import CodeObject, KernelInfo
from anygfx.compute.ops.gemm.functions import MATMUL
from anygfx.compute.ops.program import MODULES
from anygfx.compute.runtime.dtypes import FLOAT32
from anygfx.compute.runtime.layout import dense
from anygfx.compute.runtime.opening import device
from anygfx.compute.verify.bench import measure
from anygfx.compute.verify.lines import parse_line
from anygfx.targets import Feature, Generation, Target, lookup

SIDE = 1024
LINE = f"rocblas-bench -f gemm -r s -m {SIDE} -n {SIDE} -k {SIDE} -i 1 -j 0"


def occupancy(kernel: KernelInfo, target: Target) -> float:
    """Waves that a SIMD can hold. From gfx10 on, two compute units pool their LDS."""
    is_rdna = target.generation >= Generation.GFX10_1
    granule = 24 if Feature.LARGE_VGPR_FILE in target.features else 16 if is_rdna else 4
    by_registers = target.vgpr_file_bytes // (4 * kernel.wave_size * -(-kernel.vgprs // granule) * granule)
    workgroups = target.lds_bytes * (2 if is_rdna else 1) // kernel.lds_bytes
    return min(
        by_registers, workgroups * kernel.max_workgroup_size / kernel.wave_size / 4, 16 if is_rdna else 10
    )


def figures(counts: dict[str, int], kernel: KernelInfo, workgroups: int, target: Target) -> dict[str, float]:
    return {
        "wave-instructions": counts["wave_instructions"],
        "global bytes": counts["global_bytes_read"] + counts["global_bytes_written"],
        "LDS cycles": counts["lds_cycles"],
        "waves per SIMD": occupancy(kernel, target),
        "workgroups": workgroups,
    }


def theirs(stack: Path, target: Target) -> dict[str, float]:
    run = [sys.executable, "-m", "anygfx", "run", "--gpu", target.name, "--stats", "--json", "--"]
    report = json.loads(
        subprocess.run([*run, stack / "run", *LINE.split()], capture_output=True, check=True).stdout
    )
    (counts,) = (each for each in report["runs"][0]["kernels"] if each["name"].startswith("Cijk"))
    (file,) = stack.glob(f"usr/lib/*/rocblas/*/library/*_SS_Contraction_l_Ailk_Bljk_Cijk_Dijk_{target}.co")
    return figures(
        counts, CodeObject(file.read_bytes()).kernels[counts["name"]], counts["workgroups"], target
    )


def ours(target: Target) -> dict[str, float]:
    gpu = device(f"virtual:{target}")
    result = measure(parse_line(LINE).cases[0], gpu, 1, lambda _: None)
    if not result.outcome.passed:
        sys.exit(result.outcome.problems[0])
    matrix = dense((SIDE, SIDE), FLOAT32, order=(1, 0))
    plan, _ = MATMUL.plan(gpu._backend.chip, [matrix] * 3, [None])
    (product,) = (each for each in plan.launches if each.kernel.name == "gemm")
    kernel = CodeObject(MODULES[gpu][product.kernel].code_object).kernels["gemm"]
    # The counts include any kernel that clears flags or adds the parts of a split.
    counts = vars(result.counts) | {"wave_instructions": result.counts.wave_instructions}
    return figures(counts, kernel, product.workgroups, target)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for target in map(lookup, sys.argv[2:] or ("gfx906", "gfx1030", "gfx1100")):
        print(f"{f'{target}, {target.compute_units} compute units':28}{'anygfx':>14}{'rocBLAS':>14}  ratio")
        tuned = theirs(Path(sys.argv[1]), target)
        for name, value in ours(target).items():
            print(f"  {name:26}{value:14,.0f}{tuned[name]:14,.0f}  {value / tuned[name]:.3f}")
