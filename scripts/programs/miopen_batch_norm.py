"""Train a batch norm with stock MIOpen, forward and backward, and compare with NumPy.

Prints each result's largest error as JSON. The exit status is 1 if one is too large.
"""

import ctypes
import json
import sys
from ctypes import byref, c_double, c_float, c_size_t, c_void_p

import numpy as np

# MIOpen picks a kernel by the number of values in a channel, so these span its variants.
SHAPES = ((4, 3, 8, 8), (8, 2, 32, 32), (3, 2, 40, 40), (2, 5, 17, 9))
FLOAT, SPATIAL, TO_DEVICE, TO_HOST = 1, 1, 1, 2
EPSILON, TOLERANCE = 1e-5, 1e-3
ONE, ZERO = byref(c_float(1)), byref(c_float(0))

miopen = ctypes.CDLL("libMIOpen.so.1")  # HIP's functions are found through it too


def call(name, *arguments):
    if status := getattr(miopen, name)(*arguments):
        sys.exit(f"{name} failed with status {status}")


def new(name, *arguments):
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


def described(shape):
    descriptor = new("miopenCreateTensorDescriptor")
    call("miopenSet4dTensorDescriptor", descriptor, FLOAT, *shape)
    return descriptor


def uploaded(array):
    pointer = new("hipMalloc", c_size_t(array.nbytes))
    call("hipMemcpy", pointer, c_void_p(array.ctypes.data), c_size_t(array.nbytes), TO_DEVICE)
    return pointer


def downloaded(pointer, shape):
    array = np.empty(shape, np.float32)
    call("hipMemcpy", c_void_p(array.ctypes.data), pointer, c_size_t(array.nbytes), TO_HOST)
    return array


def expected(x, dy, scale, bias):
    x, dy, over = x.astype(np.float64), dy.astype(np.float64), {"axis": (0, 2, 3), "keepdims": True}
    mean, inverse_deviation = x.mean(**over), 1 / np.sqrt(x.var(**over) + EPSILON)
    normal = (x - mean) * inverse_deviation
    return {
        "y": scale * normal + bias,
        "mean": mean,
        "inverse_deviation": inverse_deviation,
        "dx": scale * inverse_deviation * (dy - dy.mean(**over) - normal * (dy * normal).mean(**over)),
        "dscale": (dy * normal).sum(**over),
        "dbias": dy.sum(**over),
    }


def errors(handle, shape, random):
    channels = (1, shape[1], 1, 1)
    inputs = [random.normal(1, 2, size).astype(np.float32) for size in (shape, shape, channels, channels)]
    wanted = expected(*inputs)
    x, dy, scale, bias = map(uploaded, inputs)
    out = {name: uploaded(np.full(value.shape, np.nan, np.float32)) for name, value in wanted.items()}
    tensor, per_channel = described(shape), described(channels)
    saved = (c_double(EPSILON), out["mean"], out["inverse_deviation"])
    call(
        "miopenBatchNormalizationForwardTraining",
        *(handle, SPATIAL, ONE, ZERO, tensor, x, tensor, out["y"], per_channel, scale, bias),
        *(c_double(0), None, None, *saved),
    )
    call(
        "miopenBatchNormalizationBackward",
        *(handle, SPATIAL, ONE, ZERO, ONE, ZERO, tensor, x, tensor, dy, tensor, out["dx"]),
        *(per_channel, scale, out["dscale"], out["dbias"], *saved),
    )
    return {
        name: float(np.abs(downloaded(out[name], value.shape) - value).max() / np.abs(value).max())
        for name, value in wanted.items()
    }


handle, random = new("miopenCreate"), np.random.default_rng(0)
found = {"x".join(map(str, shape)): errors(handle, shape, random) for shape in SHAPES}
print(json.dumps(found))
sys.exit(not all(error < TOLERANCE for results in found.values() for error in results.values()))
