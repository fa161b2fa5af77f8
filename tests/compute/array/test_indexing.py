"""Masks and arrays of indices, to read and to write, beside NumPy."""

import numpy as np
import pytest

import anygfx

HOST = np.arange(120, dtype=np.int32).reshape(4, 5, 6)
ROWS, PAIRS = np.array([3, -4, 3]), np.array([[1], [2]], np.uint8)

KEYS = [
    np.s_[[0, 2]],
    np.s_[:, ROWS],
    np.s_[ROWS, PAIRS],
    np.s_[ROWS, ::-2, PAIRS],
    np.s_[1, :, ROWS],
    np.s_[:, 1, ROWS],
    np.s_[None, ..., ROWS, None],
    np.s_[:, ROWS, ..., ROWS],
    np.s_[np.array(2), 1:],
    np.s_[HOST % 7 == 0],
    np.s_[HOST[..., 0] > 50],
    np.s_[::-1, HOST[0] % 4 == 1],
    np.s_[[True, False, True, True], :, ROWS],
    np.s_[True],
    np.s_[:, False],
    np.s_[[], 1],
]


def placed(key, gpu):
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(anygfx.asarray(part, gpu) if isinstance(part, np.ndarray) else part for part in parts)


@pytest.mark.slow
@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_reading_and_writing_follow_numpy(gpu, key):
    ours, host = anygfx.asarray(HOST, gpu), HOST.copy()
    np.testing.assert_array_equal(ours[placed(key, gpu)].numpy(), host[key], strict=True)
    for value in (
        -np.arange(host[key].size).reshape(host[key].shape),
        7,
    ):  # of repeated indices, the last wins
        ours[key], host[key] = value, value
        np.testing.assert_array_equal(ours.numpy(), host)


def test_a_value_may_have_spare_axes_of_length_one(gpu):
    ours = anygfx.asarray(np.arange(4), gpu)
    ours[[3, 0, 2, 1]] = np.array([[[5, 6, 7, 8]]])
    assert ours.numpy().tolist() == [6, 8, 7, 5]


def test_a_value_or_an_index_may_overlap_its_target(gpu):
    host = np.array([2, 0, 3, 1])
    ours = anygfx.asarray(host, gpu)
    ours[ours], host[host.copy()] = ours[::-1], host[::-1].copy()
    for x in (ours, host):
        x[x > 1] += 5
    np.testing.assert_array_equal(ours.numpy(), host)


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (np.s_[[0, 4], [0, 0]], IndexError, "4.* out of"),
        (np.s_[np.uint64([0, 2**64 - 1]), [0, 0]], IndexError, "out of"),
        (np.s_[[0, 1], [0, 1, 2]], IndexError, "do not broadcast"),
        (np.s_[:, [True, False]], IndexError, "the mask has shape"),
        (np.s_[[0], 0, 0, 0], IndexError, "too many parts"),
        (np.s_[:, [0.5]], TypeError, "expected integers"),
    ],
)
def test_a_bad_key_raises_and_nothing_is_written(gpu, key, error, message):
    x = anygfx.asarray(HOST, gpu)
    for call in (lambda: x[key], lambda: x.__setitem__(key, -1)):
        with pytest.raises(error, match=message) as caught:
            call()
        assert isinstance(caught.value, anygfx.Error)
    np.testing.assert_array_equal(x.numpy(), HOST)
