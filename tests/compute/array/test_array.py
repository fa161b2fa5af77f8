import gc
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import anygfx

HOST = np.arange(120, dtype=np.float32).reshape(4, 5, 6)

VIEWS = [
    lambda x: x[1],
    lambda x: x[-1, ::-2, None, 1:5:3],
    lambda x: x[..., 2],
    lambda x: x[2, 3, 4],
    lambda x: x[3:1],
    lambda x: x.T,
    lambda x: x.mT[::-1],
    lambda x: x.transpose(1, -1, 0),
    lambda x: x.reshape(-1, 3),
    lambda x: x.T.reshape(10, 12),
    lambda x: x[:, :, ::2].reshape(20, 3),
]


@pytest.mark.parametrize("view", VIEWS)
def test_views_follow_numpy(gpu, view):
    ours = view(anygfx.asarray(HOST, gpu))
    np.testing.assert_array_equal(ours.numpy(), np.asarray(view(HOST)), strict=True)


@pytest.mark.parametrize("dtype", [bool, "i1", "u2", "i8", "f2", ml_dtypes.bfloat16, "f8", "c8", ">f4"])
def test_every_type_goes_there_and_back(gpu, dtype):
    host = HOST.astype(dtype).transpose(2, 0, 1)[::-1]
    assert (anygfx.asarray(host, gpu).numpy() == host).all()


def test_views_share_memory_and_overlapping_assignments_are_safe(gpu):
    ours, host = anygfx.asarray(HOST, gpu), HOST.copy()
    for x in (ours, host):
        x[1].T[2:4] = -1
        x[1:] = x[:-1]
    np.testing.assert_array_equal(ours.numpy(), host)


def test_dlpack_shares_memory_both_ways(virtual_gpu):
    host = HOST.copy()
    anygfx.from_dlpack(host[::-1, 1], virtual_gpu)[0] = 7
    assert (host[3, 1] == 7).all()
    ours = anygfx.asarray(HOST, virtual_gpu)
    lent = np.from_dlpack(ours.T[1:])
    ours[0, 0, 1] = -5
    del ours
    gc.collect()
    assert (lent[0, 0, 0], lent[-1, -1, -1]) == (-5, 119)


def test_read_only_memory_is_not_written(virtual_gpu):
    frozen = np.zeros((5, 6), np.float32)
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        anygfx.sum(anygfx.asarray(HOST, virtual_gpu), 0, out=anygfx.from_dlpack(frozen, virtual_gpu))


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda x: x[4], IndexError, "4"),
        (lambda x: x[0, 0, 0, 0], IndexError, "too many parts"),
        (lambda x: x[0.5], TypeError, "float"),
        (lambda x: x.reshape(7, -1), ValueError, "120 elements"),
        (lambda x: x.transpose(0, 0, 1), ValueError, "each of the 3 axes once"),
        (lambda x: x.item(), ValueError, "not one number"),
        (lambda x: x.astype("U3"), TypeError, "dtype"),
        (lambda x: anygfx.asarray([[1], [2, 3]], x.device), ValueError, "source"),
        (lambda x: anygfx.empty((2, -1), device=x.device), ValueError, "no negative"),
    ],
)
def test_misuse(gpu, misuse, error, message):
    with pytest.raises(error, match=message) as caught:
        misuse(anygfx.asarray(HOST, gpu))
    assert isinstance(caught.value, anygfx.Error)


def test_importing_anygfx_loads_nothing_heavy():
    program = "import sys; from anygfx import *; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "anygfx.compute.array.array" in loaded
    assert not loaded & {"ziglang", "cuda", "ml_dtypes", "typer", "rich", "msgpack", "anygfx.prove.engine"}


def test_a_virtual_gpus_array_has_a_numpy_view(virtual_gpu):
    x = anygfx.asarray(HOST, virtual_gpu)
    x[1:, ::-1].numpy(copy=False)[0, 0, 0] = -1
    assert anygfx.argmin(x).item() == 54
    assert not np.shares_memory(x.numpy(), np.asarray(x, copy=False))
