"""16-bit convolutions on matrix units: copies to channels-last, and bulk copies of an image's windows."""

import pytest

import anygfx
from anygfx.compiler.nvrtc import Nvrtc
from anygfx.compute.ops.case_data import DENSE
from anygfx.compute.ops.conv.cases import ConvCase, channels_last
from anygfx.compute.ops.conv.problem import DIRECTIONS
from anygfx.compute.ops.conv.tuning import ConvProblem
from anygfx.compute.ops.gemm.unfolding import Unfolding, Windows
from anygfx.compute.ops.measure import DEFAULT
from anygfx.compute.ops.plan import Tensor
from anygfx.compute.runtime.backend import Chip
from anygfx.compute.runtime.device import chip_of
from anygfx.compute.runtime.dtypes import FLOAT16
from anygfx.compute.runtime.layout import dense
from anygfx.compute.verify.verify import run_case

H100 = Chip(32, 132, 227 * 1024, None, 90)


def half_case(direction, x, weight, *geometry, is_last=True, solver=None):
    storage = channels_last(len(x)) if is_last else DENSE
    return ConvCase(
        direction, x, weight, *geometry, dtype=FLOAT16, solver=solver, x=storage, weight=storage, y=storage
    )


def kernels(case, chip):
    return [launch.kernel for launch in ConvProblem(case).plan(chip, DEFAULT).launches]


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_wide_layer_gets_warpgroups(direction, stride, is_last):
    case = half_case(direction, (32, 256, 28, 28), (256, 256, 3, 3), stride, 1, is_last=is_last)
    products = [dict(kernel.defines) for kernel in kernels(case, H100) if kernel.name == "gemm"]
    assert {defines["WARPGROUPS"] for defines in products} == {True}


def test_a_channels_first_pointwise_layer_gets_warpgroups_with_no_copy():
    (kernel,) = kernels(half_case("forward", (32, 64, 56, 56), (256, 64, 1, 1), is_last=False), H100)
    assert dict(kernel.defines)["WARPGROUPS"]


@pytest.mark.usefixtures("virtual_gpu")
@pytest.mark.parametrize(("target", "copies"), [("gfx1031", False), ("gfx90a", True), ("gfx1103", True)])
def test_only_a_matrix_unit_is_worth_a_copy(target, copies):
    case = half_case("forward", (32, 256, 28, 28), (256, 256, 3, 3), 1, 1, is_last=False)
    names = [kernel.name for kernel in kernels(case, chip_of(anygfx.device(f"virtual:{target}")))]
    assert ("transpose" in names) == copies


def test_a_transposed_copy_with_ragged_tiles(gpu):
    case = half_case("forward", (2, 72, 7, 10), (8, 72, 1, 3), is_last=False, solver="channels_last_gemm")
    assert run_case(case, gpu).problems == ()


def test_a_traversal_runs_from_the_first_window_to_the_last():
    image = Tensor(0, dense((2, 9, 10, 64), FLOAT16))
    strided, backwards = Windows(5, 3, -1, 2, 1), Windows(9, 3, 1, 1, -1)
    assert Unfolding(image, (strided, backwards)).traversal == ((-1, -1), (-2, -1), (2, 1))


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    "problem",
    [
        ((5, 64, 19, 23), (128, 64, 3, 3), 1, 1),
        ((9, 128, 21, 18), (192, 128, 3, 4), (2, 3), ((0, 2), (3, 1)), (2, 1)),
        ((7, 128, 22, 22), (128, 128, 1, 1), 2),
        ((3, 192, 701), (64, 192, 5), 1, 4, 3),
    ],
)
def test_bulk_copies_of_windows(gpu, direction, problem):
    if not chip_of(gpu).has_warpgroups:
        pytest.skip("this GPU has no bulk copies")
    assert run_case(half_case(direction, *problem), gpu).problems == ()


@pytest.mark.slow
def test_bulk_copies_of_windows_compile():
    try:
        compiler = Nvrtc("sm_90a")
    except anygfx.CompileError as error:
        pytest.skip(str(error))
    (kernel,) = kernels(half_case("backward_input", (64, 256, 14, 14), (256, 256, 3, 3), 1, 1), H100)
    assert b"anygfx_starts_early" in kernel.built_by(compiler)
