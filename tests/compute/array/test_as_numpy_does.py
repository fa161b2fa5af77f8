"""Where an Array could differ from NumPy's in silence: in-place operators, copies and subclasses."""

import copy
import operator
import pickle

import numpy as np
import pytest

import anygfx

HOST = np.int32([[1, 2], [3, 1]])
IN_PLACE = [
    name for name in dir(np.ndarray) if name.startswith("__i") and f"__r{name[3:]}" in dir(np.ndarray)
]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if "matmul" in name else pytest.mark.slow) for name in IN_PLACE]
)
def test_every_in_place_operator_writes_through_a_view(gpu, name):
    host = HOST.astype("f4" if name in ("__itruediv__", "__imatmul__") else "i4")
    ours = anygfx.asarray(host, gpu)
    for m in (ours, host):
        view = m[:]
        assert getattr(operator, name)(view, m.T) is view
    np.testing.assert_array_equal(ours.numpy(), host)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_its_own_memory_on_the_same_device(gpu, duplicate):
    x = anygfx.asarray(HOST, gpu).T
    twin = duplicate(x)
    x[...] = 0
    np.testing.assert_array_equal(twin.numpy(), HOST.T, strict=True)
    assert (twin.strides, twin.device, duplicate(gpu)) == (x.strides, gpu, gpu)
    sparse = pytest.importorskip("scipy.sparse")
    matrix = duplicate(anygfx.sparse.csr(sparse.csr_array(np.float32(HOST)), gpu))
    assert (matrix @ np.float32([1, 1])).numpy().tolist() == [3, 4]


def test_what_lives_in_the_driver_is_never_duplicated(gpu):
    module, stream = gpu.compile("__global__ void k() {}"), gpu.stream()
    for handle in (module, module.kernel("k"), stream, stream.record()):
        assert copy.copy(handle) is copy.deepcopy(handle) is handle
        with pytest.raises(anygfx.Error, match="belongs to this process"):
            pickle.dumps(handle)


class WithUnits(np.ndarray):
    def __array_ufunc__(self, *arguments, **options):
        return NotImplemented


@pytest.mark.parametrize(
    ("given", "message"),
    [(np.ma.masked_equal(HOST, 1), "has a mask"), (HOST.view(WithUnits), "own arithmetic")],
)
@pytest.mark.parametrize(
    "use",
    [
        lambda x, given: anygfx.asarray(given, x.device),
        lambda x, given: anygfx.asarray([[given[0], given[1]]], x.device),
        lambda x, given: anygfx.from_dlpack(given, x.device),
        lambda x, given: x + given,
        lambda x, given: x @ given,
        lambda x, given: x[given],
        lambda x, given: x.__setitem__(..., given),
        lambda x, given: anygfx.negative(x, out=given),
        lambda x, given: anygfx.fuse(operator.add)(x, given),
    ],
)
def test_an_array_that_is_more_than_its_elements_is_refused(gpu, use, given, message):
    with pytest.raises(TypeError, match=message):
        use(anygfx.asarray(HOST, gpu), given)


@pytest.mark.parametrize("take", [anygfx.asarray, anygfx.from_dlpack])
def test_a_tensor_whose_sign_is_not_in_its_memory_is_refused(gpu, take):
    conjugate = pytest.importorskip("torch").tensor([1 + 2j]).conj()
    for tensor in (conjugate, conjugate.imag):
        with pytest.raises(TypeError, match="lazily negated or conjugated"):
            take(tensor, gpu)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_is_taken_unless_its_operator_means_something_else(gpu):
    x, matrix = anygfx.asarray(HOST, gpu), np.matrix(HOST)
    np.testing.assert_array_equal((x + matrix).numpy(), HOST + matrix)
    for product in (lambda: x * matrix, lambda: matrix * x):
        with pytest.raises(TypeError, match="another meaning"):
            product()
