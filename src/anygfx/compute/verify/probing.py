"""Runs the instruction probe's kernels on a device."""

from collections.abc import Sequence

import numpy as np

from anygfx.compute.array.creation import asarray
from anygfx.compute.runtime.device import Device
from anygfx.prove.probe.compare import Registers
from anygfx.prove.probe.experiment import LANES
from anygfx.prove.probe.kernels import KERNEL


def run_experiments(device: Device, code: bytes, start: Registers, indices: Sequence[int]) -> Registers:
    kernel, memory = device.load(code).kernel(KERNEL), asarray(start.view(np.int32), device)
    for index in indices:
        kernel(LANES // device.wave_size, device.wave_size, memory, np.int32(index))
    return memory.numpy().view(np.uint32)
