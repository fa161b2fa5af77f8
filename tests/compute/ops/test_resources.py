"""Registers and workspace, from plans and code objects alone.

ANYGFX_TEST_ALL=1 compiles every default kernel for every kind of chip and wave size, which is slow.
"""

import itertools
import os

import numpy as np
import pytest

import anygfx
from anygfx.binary.code_object import CodeObject
from anygfx.compiler import Clang
from anygfx.compute.ops.batch_norm.functions import TRAIN, TRAIN_BACKWARD
from anygfx.compute.ops.case_data import random_values
from anygfx.compute.ops.gemm.cases import GemmCase
from anygfx.compute.ops.gemm.choices import tiling_named
from anygfx.compute.ops.gemm.functions import GEMM, MATMUL
from anygfx.compute.ops.gemm.problem import INPUT_TYPES, Gemm, result_types
from anygfx.compute.ops.gemm.tiled import ranked_tilings, stream_k_by_default
from anygfx.compute.ops.gemm.tiles import WARPGROUP_ROWS, Tile, Tiling, default_tiles, streaming_tiles
from anygfx.compute.ops.opinfo import suites
from anygfx.compute.ops.plan import Tensor
from anygfx.compute.ops.program import MODULES
from anygfx.compute.ops.reduce.functions import PLAIN_REDUCE, POSITION, REDUCE
from anygfx.compute.runtime.backend import Chip
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.dtypes import FLOAT32, as_dtype
from anygfx.compute.runtime.layout import dense
from anygfx.compute.runtime.virtual import VirtualBackend
from anygfx.compute.verify.verify import cases_for, run_case
from anygfx.targets import TARGETS

EVERYTHING = bool(os.environ.get("ANYGFX_TEST_ALL"))
# Chips with the same features get the same registers.
DISTINCT = {(row.generation, row.features): row for row in reversed(TARGETS.values())}.values()
CHIPS = [
    pytest.param(Chip(wave, target.compute_units, target.lds_bytes, target), id=f"{name}-wave{wave}")
    for name, target in sorted((row.name, row) for row in DISTINCT)
    for wave in target.wave_sizes
    if EVERYTHING or (name, wave) in [("gfx803", 64), ("gfx1103", 32)]
]


def gemm_options(transposes, tiling):
    return (*transposes, "real" if tiling is None else "integer", "zero", None, tiling)


def tile_kernels(chip):
    """Each tile with wide and with narrow loads, which need more address registers."""
    for dtype in (as_dtype("dtype", name) for name in INPUT_TYPES):
        tiles = default_tiles(chip, dtype)
        forms = [(1024, "NN"), (1023, "NT")] if EVERYTHING else [(1023, "NT")]
        for tile, (side, transposes) in itertools.product(tiles if EVERYTHING else tiles[:1], forms):
            layouts = [dense((side, side), dtype)] * 2 + [None, None]
            yield from GEMM.plan(chip, layouts, gemm_options(transposes, Tiling(tile)))[0].launches
        for tile in streaming_tiles(chip, dtype) if EVERYTHING else ():
            layouts = [dense((tile.m, 1024), dtype), dense((1024, 1024), dtype), None, None]
            yield from GEMM.plan(chip, layouts, gemm_options("NN", Tiling(tile)))[0].launches
        if stream_k_by_default(chip) and (EVERYTHING or dtype == FLOAT32):
            layouts = [dense((1024, 1024), dtype)] * 2 + [None, None]
            yield from GEMM.plan(chip, layouts, gemm_options("TN", Tiling(tiles[0], stream_k=80)))[0].launches


def verify_kernels(chip):
    class DryRun(VirtualBackend):
        def launcher(self, *_):
            return lambda *_: None

    device = Device(DryRun(chip.target, chip.wave_size, strict=False))
    for case in cases_for(device, list(suites())):
        case.prepare(device).run()
    return {kernel: module.code_object for kernel, module in MODULES[device].items()}


@pytest.mark.slow
@pytest.mark.parametrize("chip", CHIPS)
def test_no_default_kernel_spills(chip):
    compiler = Clang(chip.target, chip.wave_size)
    built = verify_kernels(chip) if EVERYTHING or chip.wave_size == 32 else {}
    for kernel in {launch.kernel for launch in tile_kernels(chip)}:
        built[kernel] = kernel.built_by(compiler)
    spills = {
        source: (kernel.vgpr_spills, kernel.sgpr_spills, kernel.scratch_bytes)
        for source, code in built.items()
        for kernel in CodeObject(code).kernels.values()
    }
    assert len(spills) >= len(INPUT_TYPES)
    assert {source: counts for source, counts in spills.items() if any(counts)} == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["float32", "float16", "complex64", "complex128", "int8"])
def test_every_default_tile_is_right(gpu, name):
    dtype, generator = as_dtype("dtype", name), np.random.default_rng(0)
    a, b = (random_values(generator, (rows, 168), dtype, whole=True) for rows in (261, 140))
    total = result_types(dtype)[-1]
    for tile in default_tiles(gpu._backend.chip, dtype):
        rows = a[: tile.m] if tile.is_for_warpgroups and tile.m < WARPGROUP_ROWS else a
        operands = (anygfx.asarray(rows, gpu), anygfx.asarray(b, gpu), None, None)
        (product,) = GEMM(operands, (1.0, 0.0, 0.0, 0.0), gemm_options("NT", Tiling(tile, 2)), None)
        np.testing.assert_array_equal(product.numpy(), rows.astype(total) @ b.T.astype(total), str(tile))


@pytest.mark.sampled
@pytest.mark.parametrize("transposes", ["NN", "TN"])
@pytest.mark.parametrize("name", ["float16", "int8"])
@pytest.mark.parametrize("spec", ["gfx1031", "gfx1103", "gfx1201", "gfx90a"])
@pytest.mark.usefixtures("virtual_gpu")
def test_narrow_operands_are_transposed_on_the_way_into_lds(spec, name, transposes):
    gpu, dtype = anygfx.device(f"virtual:{spec}", strict=True), as_dtype("dtype", name)
    case = GemmCase(dtype, 144, 160, 75, transposes, result_type=result_types(dtype)[-1], whole=True)
    assert run_case(case, gpu).problems == ()


# Shares that span several tiles, that end with tiles, that lie inside one, and of one slice each.
@pytest.mark.parametrize("shares", [1, 3, 4, 7, 12])
@pytest.mark.parametrize("name", ["float32", "complex128", "int8"])
def test_equal_shares_of_k(gpu, name, shares):
    dtype = as_dtype("dtype", name)
    tile = next(each for each in default_tiles(gpu._backend.chip, dtype) if each.buffers == 2)
    sizes = (tile.m + 4, 20, 2 * tile.k + 4)
    case = GemmCase(dtype, *sizes, alpha=2, beta=3, a_batch=(2,), b_batch=(2,), whole=True, stream_k=shares)
    assert run_case(case, gpu).problems == ()


def test_shares_fill_a_gpu_that_the_tiles_would_not():
    target, matrix = TARGETS["gfx1030"], dense((1024, 1024), FLOAT32)
    chip = Chip(32, target.compute_units, target.lds_bytes, target)
    assert MATMUL.plan(chip, [matrix] * 3, [None])[0].launches[-1].workgroups == target.compute_units

    problem = Gemm.of(Tensor(0, matrix), Tensor(1, matrix), None, Tensor(2, matrix))
    best = ranked_tilings(problem, chip)[0]
    assert tiling_named(str(best), problem, chip) == best
    assert tiling_named(f"{best}000", problem, chip) is None


@pytest.mark.parametrize("depth", [8, 72, 264])
@pytest.mark.usefixtures("virtual_gpu")
def test_the_pipeline_with_several_buffers(depth):
    """NVIDIA's defaults use it. The virtual GPU can show that it has no race."""
    gpu, tile = (
        anygfx.device("virtual:gfx1103", strict=True),
        Tile(32, 32, 32, 16, 32, 1, lanes=32, buffers=4),
    )
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 40, depth)).astype(np.float16)
    operands = (anygfx.asarray(a, gpu), anygfx.asarray(b, gpu), None, None)
    (product,) = GEMM(operands, (1.0, 0.0, 0.0, 0.0), gemm_options("NT", Tiling(tile)), None)
    np.testing.assert_array_equal(product.numpy(), a @ b.T)


def test_no_workspace_passes_the_largest_operand_or_64_mb():
    sides = (1, 3, 64, 1000, 5000, 70_000, 3_000_000)
    shapes = [each for each in itertools.product(sides, repeat=3) if np.prod(each, dtype=float) < 2**36]
    largest_used = 0
    for target, shape in itertools.product((TARGETS["gfx942"], TARGETS["gfx1103"]), shapes):
        chip, x = Chip(64, target.compute_units, target.lds_bytes, target), dense(shape, FLOAT32)
        m, n, k = shape
        calls = [
            (MATMUL, [dense((m, k), FLOAT32), dense((k, n), FLOAT32), None], [None]),
            (REDUCE, [x, None], ["max", (0, 2), False, None, True, False, False, False]),
            (REDUCE, [x, None], ["add", (1,), False, None, False, False, False, False]),
            (PLAIN_REDUCE, [x, None], ["add", (1,), False, None]),
            (POSITION, [x, None], ["max", (0, 2), False]),
            (TRAIN, [x, *[None] * 5], [True, "spatial", 1, True]),
            (TRAIN_BACKWARD, [x, x, *[None] * 4], [True, "spatial", 1]),
        ]
        for operation, layouts, options in calls:
            plan, results = operation.plan(chip, layouts, options)
            operands = [each for each in layouts if each] + [each.layout for each in results]
            assert plan.workspace_bytes <= max(64e6, *(each.nbytes for each in operands)), (shape, options)
            largest_used = max(largest_used, plan.workspace_bytes)
    assert largest_used > 0
