"""anygfx.sparse follows SciPy. `anygfx verify` covers its arithmetic."""

import numpy as np
import pytest

import anygfx
from anygfx.compute.ops.sparse.storage import TILE_ENTRIES

sparse = pytest.importorskip("scipy.sparse")


def whole(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(dtype)


def with_rows(lengths, columns=9, dtype=np.float32):
    """The columns are unsorted, and they repeat."""
    indptr = np.cumsum([0, *lengths])
    indices = np.random.default_rng(1).integers(0, columns, indptr[-1])
    return sparse.csr_array((whole(indptr[-1], dtype=dtype), indices, indptr), (len(lengths), columns))


def same(ours, theirs):
    np.testing.assert_array_equal(ours.numpy(), theirs, strict=True)


@pytest.mark.parametrize(
    "lengths",
    [
        [0, 0, 5, 0, 30, 1, 0],
        [0] * 700,
        [TILE_ENTRIES] * 3,
        [TILE_ENTRIES - 1, 0, TILE_ENTRIES + 1, 2 * TILE_ENTRIES - 1, 1],
        [1, 33 * TILE_ENTRIES, 0, 32 * TILE_ENTRIES, 300 * TILE_ENTRIES + 7],
    ],
    ids=["short", "all empty", "one to a tile", "at the edges of tiles", "long"],
)
@pytest.mark.parametrize("columns", [(), (1,), (3,), (8,)])
def test_rows_of_any_length(gpu, lengths, columns):
    matrix, x = with_rows(lengths), whole(9, *columns)
    same(anygfx.sparse.csr(matrix, device=gpu) @ x, matrix @ x)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("int8", "int8"), ("bool", "bool"), ("int64", "float32"), ("f4", "f2")]
)
def test_result_types(gpu, ours, theirs):
    matrix, x = with_rows([600, 0, 3], dtype=ours), whole(9, dtype=theirs)
    same(anygfx.sparse.csr(matrix, gpu) @ x, matrix @ x)


@pytest.mark.parametrize(
    "kind", ["csr_matrix", "csc_array", "coo_matrix", "lil_array", "bsr_array", "dia_matrix"]
)
def test_other_formats_are_converted(gpu, kind):
    dense, x = np.maximum(whole(6, 8), 0), whole(8)
    matrix = anygfx.sparse.csr(getattr(sparse, kind)(dense), gpu)
    assert (matrix.shape, matrix.dtype, matrix.device) == (dense.shape, dense.dtype, gpu)
    same(matrix @ x, dense @ x)


@pytest.mark.parametrize(("rows", "columns", "more"), [(0, 4, ()), (3, 0, ()), (3, 0, (2,)), (3, 4, (0,))])
def test_empty_shapes(gpu, rows, columns, more):
    matrix, x = sparse.csr_array((rows, columns), dtype=np.float32), whole(columns, *more)
    same(anygfx.sparse.csr(matrix, gpu) @ x, matrix @ x)


@pytest.mark.parametrize("columns", [(), (8,)])
def test_infinities_reach_only_the_rows_that_use_them(gpu, columns):
    matrix, x = with_rows([0, 2, 1, 0, 3, 2] * 60), whole(9, *columns)
    x[0], x[4] = np.inf, np.nan
    same(anygfx.sparse.csr(matrix, gpu) @ x, matrix @ x)


def test_out_may_be_x(gpu):
    matrix, x = with_rows([3] * 900, columns=900), whole(900)
    on_gpu = anygfx.asarray(x, gpu)
    assert anygfx.sparse.csr(matrix, gpu).dot(on_gpu, out=on_gpu, stream=gpu.stream()) is on_gpu
    same(on_gpu, matrix @ x)


def test_the_same_bits_on_every_run(gpu):
    matrix, x = anygfx.sparse.csr(with_rows([50_000, 700, 3, 9000]), gpu), whole(9) / np.float32(7)
    assert len({(matrix @ x).numpy().tobytes() for _ in range(4)}) == 1


def test_uneven_rows_cost_no_more_work(virtual_gpu):
    def instructions(lengths):
        matrix, before = anygfx.sparse.csr(with_rows(lengths), virtual_gpu), virtual_gpu.counts
        matrix @ whole(9)
        return (virtual_gpu.counts - before).wave_instructions

    assert instructions([1] * 999 + [39_001]) < 1.1 * instructions([40] * 1000)


@pytest.mark.parametrize(
    ("part", "damaged", "error", "message"),
    [
        ("indices", [0, 9, 1, 2], ValueError, r"indices\[1\] is 9; expected one of the 9 columns"),
        ("indices", [0, 1, -1, 2], ValueError, r"indices\[2\] is -1"),
        ("indices", [0.0, 1.0, 1.0, 2.0], TypeError, "indices has dtype float64"),
        ("indptr", [0, 2, 4], ValueError, "indptr has 3 elements; expected 4"),
        ("indptr", [1, 2, 3, 4], ValueError, "indptr starts with 1"),
        ("indptr", [0, 3, 2, 4], ValueError, "indptr falls at row 1"),
        ("indptr", [0, 1, 2, 5], ValueError, "indptr ends with 5"),
        ("data", [1.0, 2.0], ValueError, "data has 2 elements; expected 4"),
        ("data", [[1.0]] * 4, ValueError, r"data has shape \(4, 1\)"),
        ("data", ["a"] * 4, TypeError, "matrix has dtype"),
    ],
)
def test_a_malformed_matrix_is_refused(gpu, part, damaged, error, message):
    matrix = with_rows([1, 2, 1])
    setattr(matrix, part, np.array(damaged))
    with pytest.raises(error, match=message) as raised:
        anygfx.sparse.csr(matrix, gpu)
    assert isinstance(raised.value, anygfx.Error)


@pytest.mark.parametrize(("form", "part"), [("csc", "indices"), ("coo", "row")])
def test_other_formats_are_checked_before_conversion(gpu, form, part):
    matrix = with_rows([1, 2, 1]).asformat(form)
    getattr(matrix, part)[0] = 3
    with pytest.raises(anygfx.Error, match=f"not a well-formed {form}"):
        anygfx.sparse.csr(matrix, gpu)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: anygfx.sparse.csr(np.eye(3), a.device), TypeError, "matrix is a ndarray"),
        (lambda a: anygfx.sparse.csr(sparse.csr_array((1, 2**31)), a.device), ValueError, "below 2"),
        (lambda a: anygfx.sparse.csr(sparse.coo_array(np.ones(3)), a.device), ValueError, "matrix"),
        (lambda a: a @ whole(8), ValueError, r"x has shape \(8,\); expected \(9,\) or \(9, k\)"),
        (lambda a: a @ whole(9, 2, 2), ValueError, "x has shape"),
        (lambda a: a @ 2.0, ValueError, "x has shape"),
        (lambda a: a @ with_rows([1] * 9), TypeError, "expected a dense"),
        (lambda a: a.dot(whole(9), out=whole(4)), ValueError, "out has shape"),
    ],
)
def test_bad_arguments(gpu, call, error, message):
    with pytest.raises(error, match=message) as raised:
        call(anygfx.sparse.csr(with_rows([1, 2, 1]), gpu))
    assert isinstance(raised.value, anygfx.Error)


def test_x_past_two_billion_elements(real_gpu):
    if real_gpu.memory_info().free_bytes < 12e9:
        pytest.skip("needs 12 GB")
    side = 2**25
    x, last = anygfx.zeros((side, 72), device=real_gpu), whole(72)
    x[-1] = last
    matrix = anygfx.sparse.csr(sparse.csr_array((np.float32([5, 3]), [0, side - 1], [0, 1, 2])), real_gpu)
    same(matrix @ x, np.stack([0 * last, 3 * last]))
    same(matrix @ x[:, 1], np.float32([0, 3 * last[1]]))
