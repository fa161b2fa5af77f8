"""A convolution and a batch norm of ResNet-50's first stage, by MIOpen."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import byref, c_bool, c_double, c_float, c_int, c_size_t
from functools import partial

from anygfx.compiler import rocm_libraries
from anygfx.compute.array.array import Array
from anygfx.compute.array.creation import empty
from anygfx.compute.ops.batch_norm.functions import batch_norm
from anygfx.compute.ops.cases import spelled
from anygfx.compute.ops.conv.functions import conv2d
from anygfx.compute.runtime.device import Device
from anygfx.compute.verify.peers.benchmark import ONE, ZERO, Peer, PeerBenchmark, random_arrays

_FLOAT, _CONVOLUTION, _SPATIAL = 1, 0, 1  # miopenFloat, miopenConvolution and miopenBNSpatial
LIBRARY = rocm_libraries.MIOPEN, "miopenCreate"
_CHANNELS, _SIDE, _EPSILON = 64, 56, 1e-5


class _Found(ctypes.Structure):
    """miopenConvAlgoPerf_t"""

    _fields_ = (("algorithm", c_int), ("milliseconds", c_float), ("workspace_bytes", c_size_t))


def _described(peer: Peer, array: Array) -> tuple[ctypes.c_void_p, Array]:
    descriptor = peer.new("miopenCreateTensorDescriptor")
    peer.call("miopenSet4dTensorDescriptor", descriptor, _FLOAT, *array.shape)
    return descriptor, array


def _convolution(device: Device, batch: int) -> PeerBenchmark:
    shape = (batch, _CHANNELS, _SIDE, _SIDE)
    x, out, weight = random_arrays(device, "float32", shape, shape, (_CHANNELS, _CHANNELS, 3, 3))

    def prepare(peer: Peer) -> Callable[[], object]:
        x_, weight_, out_ = (_described(peer, array) for array in (x, weight, out))
        how, nbytes, best = peer.new("miopenCreateConvolutionDescriptor"), c_size_t(), _Found()
        peer.call("miopenInitConvolutionDescriptor", how, _CONVOLUTION, *[1] * 6)
        problem = (weight_[0], x_[0], how, out_[0])
        peer.call("miopenConvolutionForwardGetWorkSpaceSize", peer.handle, *problem, byref(nbytes))
        workspace = (empty(nbytes.value + 1, "uint8", device=device), nbytes)
        inputs, answer = (*x_, *weight_, how), (1, byref(c_int()), byref(best))
        find = "miopenFindConvolutionForwardAlgorithm"
        peer.call(find, peer.handle, *inputs, *out_, *answer, *workspace, c_bool(False))
        rest = (best.algorithm, ZERO, *out_, *workspace)
        return partial(peer.call, "miopenConvolutionForward", peer.handle, ONE, *inputs, *rest)

    ours = partial(conv2d, x, weight, padding=1, solver="search", out=out)
    return PeerBenchmark(f"conv float32 {spelled(shape)} by {spelled(weight.shape)}", out, ours, prepare)


def _batch_norm(device: Device, batch: int) -> PeerBenchmark:
    shape = (batch, _CHANNELS, _SIDE, _SIDE)
    x, out, weight, bias = random_arrays(device, "float32", shape, shape, (_CHANNELS,), (_CHANNELS,))

    def prepare(peer: Peer) -> Callable[[], object]:
        x_, out_, weight_ = (_described(peer, array) for array in (x, out, weight.reshape((1, -1, 1, 1))))
        statistics = (c_double(0), None, None, c_double(_EPSILON), None, None)  # none are kept
        arguments = (peer.handle, _SPATIAL, ONE, ZERO, *x_, *out_, *weight_, bias, *statistics)
        return partial(peer.call, "miopenBatchNormalizationForwardTraining", *arguments)

    ours = partial(batch_norm, x, None, None, weight, bias, training=True, eps=_EPSILON, out=out)
    return PeerBenchmark(f"batch_norm float32 {spelled(shape)}", out, ours, prepare)


BENCHMARKS = [(_convolution, (1, 8, 64)), (_batch_norm, (1, 8, 64))]
