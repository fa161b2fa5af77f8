"""The HIP backend, for real AMD GPUs."""

from __future__ import annotations

import contextlib
import os
import re
import warnings
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_size_t, c_void_p, cast
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from anygfx._support.errors import AnygfxWarning, DeviceError, Error, LaunchError, LoadError, OutOfMemory
from anygfx.compiler.choice import WithFallback
from anygfx.compiler.unlisted import resolve_target
from anygfx.compute.runtime.amd_loader import checked_code_object, describe
from anygfx.compute.runtime.backend import Chip, Dim3, DriverLaunch, Function, Launcher
from anygfx.compute.runtime.dlpack import ROCM
from anygfx.compute.runtime.driver import DriverBackend, Staging, pointer, size_prefix
from anygfx.compute.runtime.hip_api import INTEGRATED, MULTIPROCESSORS, WARP_SIZE, hip
from anygfx.targets import Generation, Target
from anygfx.targets.machine import find_gpus, override_for

_VISIBILITY_VARIABLES = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
# Portable, mapped and non-coherent: only non-coherent host memory may stay in the GPU's caches.
_SHARED_MEMORY = 0x1 | 0x2 | 0x80000000
_BY_ADDRESS = 4  # hipMemcpyDefault
_NON_BLOCKING = 1
_RELAXED_CAPTURE = 2  # hipStreamCaptureModeRelaxed, which forbids other threads nothing
_END_OF_LAUNCH_PARAMETERS = 3

Result = TypeVar("Result")


def best_ordinal() -> int:
    """A discrete GPU before an integrated one, and then the larger."""

    def worth(ordinal: int) -> tuple[bool, int]:
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(Error):
            target = resolve_target(hip().names(ordinal)[1])
            return not _is_apu(ordinal, target), hip().attribute(MULTIPROCESSORS, ordinal)
        return False, 0

    _require(0)
    return max(range(hip().device_count()), key=worth)


def usual_wave_size(ordinal: int) -> int:
    _require(ordinal)
    return hip().attribute(WARP_SIZE, ordinal)


def _require(ordinal: int) -> None:
    count = hip().device_count()
    if ordinal >= count:
        filters = [f"{name}={os.environ[name]}" for name in _VISIBILITY_VARIABLES if name in os.environ]
        raise DeviceError(
            f"there is no hip:{ordinal}: HIP sees {count} GPU{'' if count == 1 else 's'}"
            + (f", with {' and '.join(filters)}" if filters else "")
        )


def _is_apu(ordinal: int, target: Target) -> bool:
    """Before ROCm 7, HIP calls few APUs integrated. Under an override, the target is another chip's."""
    shown_so = [gpu for gpu in find_gpus() if (override_for(gpu) or gpu).chip == target.name]
    by_chip = all(gpu.integrated for gpu in shown_so) if shown_so else target.apu
    return by_chip or bool(hip().attribute(INTEGRATED, ordinal))


def _warn_of_overrides(target: Target) -> None:
    for gpu in find_gpus():
        override = override_for(gpu)
        if override and override.chip == target.name and gpu.chip != target.name:
            warnings.warn(
                f"{override.variable}={override.value} makes this machine's {gpu.chip} pass for a {target}, "
                f"so it gets {target} code, which may not suit it. anygfx needs no override: unset it.",
                AnygfxWarning,
                stacklevel=1,
            )


def _host_memory() -> tuple[int, int] | None:
    """The bytes that Linux could give without swapping, and all of them."""
    with contextlib.suppress(OSError, KeyError):
        kibibytes = dict(re.findall(r"(\w+):\s+(\d+)", Path("/proc/meminfo").read_text()))
        return int(kibibytes["MemAvailable"]) * 1024, int(kibibytes["MemTotal"]) * 1024
    return None


class HipBackend(DriverBackend):
    default_stream = 0

    def __init__(self, ordinal: int, wave: int, compiler: str) -> None:
        _require(ordinal)
        self._hip, self._ordinal = hip(), ordinal
        self._has_siblings = self._hip.device_count() > 1
        product, chip = self._hip.names(ordinal)
        target = resolve_target(chip)
        _warn_of_overrides(target)
        # From gfx10 on, HIP counts workgroup processors, which are pairs of compute units.
        units = self._hip.attribute(MULTIPROCESSORS, ordinal) * (
            2 if target.generation >= Generation.GFX10_1 else 1
        )
        self.spec = f"hip:{ordinal}"
        self.name = f"{product or 'AMD GPU'}, {target}"
        self.chip = Chip(wave, units, target.lds_bytes, target)
        self.compiler = WithFallback(compiler, target, wave, 5 if self._hip.major_version >= 6 else 4)
        self.dlpack_device = (ROCM, ordinal)
        self.pci_address = self._hip.pci_address(ordinal)
        self._is_apu = _is_apu(ordinal, target)
        self._shared: set[int] = set()
        self._staging = Staging(_END_OF_LAUNCH_PARAMETERS)

    def _here(self, function: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
        """Calls on our GPU, and leaves the thread's current one as another library set it."""
        if not self._has_siblings:
            return function(*arguments, **options)
        previous = c_int()
        if not self._hip.library.hipGetDevice(byref(previous)) and previous.value == self._ordinal:
            return function(*arguments, **options)
        self._hip.call("hipSetDevice", self._ordinal)
        try:
            return function(*arguments, **options)
        finally:
            self._hip.library.hipSetDevice(previous)

    def _do(self, name: str, *arguments: Any) -> None:
        self._here(self._hip.call, name, *arguments)

    def _new(self, name: str, *arguments: Any, kind: type[Error] = DeviceError) -> int:
        return int(self._here(self._hip.get, c_void_p, name, *arguments, kind=kind))

    def _release(self, name: str, handle: Any) -> None:
        with contextlib.suppress(Error):  # finalizers call this, perhaps after a fault
            self._do(name, handle)

    def allocate(self, nbytes: int) -> int:
        if nbytes >= 2**62:
            raise OutOfMemory(f"no GPU holds {nbytes} bytes")
        if self._is_apu and nbytes <= (_host_memory() or (nbytes,))[0]:
            with contextlib.suppress(OutOfMemory):
                address = self._new("hipHostMalloc", nbytes, _SHARED_MEMORY)
                self._shared.add(address)
                return address
        return self._new("hipMalloc", nbytes)  # on an APU, from what the firmware set aside

    def free(self, address: int) -> None:
        is_shared = address in self._shared
        self._shared.discard(address)
        self._release("hipHostFree" if is_shared else "hipFree", address)

    def host_pointer(self, address: int, nbytes: int) -> int | None:
        return address if address in self._shared else None

    def memory_info(self) -> tuple[int, int]:
        free, total = c_size_t(), c_size_t()
        self._do("hipMemGetInfo", byref(free), byref(total))
        host_free, host_total = (self._is_apu and _host_memory()) or (0, 0)
        # Newer drivers report the host's memory as the APU's own, so a sum could count it twice.
        return max(free.value, host_free), max(total.value, host_total)

    def upload(self, address: int, source: NDArray[np.uint8], stream: Any, offset: int = 0) -> None:
        self._copy_and_wait(address + offset, source.ctypes.data, source.nbytes, stream)

    def download(self, destination: NDArray[np.uint8], address: int, offset: int, stream: Any) -> None:
        self._copy_and_wait(destination.ctypes.data, address + offset, destination.nbytes, stream)

    def copy(self, destination: int, source: int, nbytes: int, stream: Any) -> None:
        self._do("hipMemcpyAsync", destination, source, nbytes, _BY_ADDRESS, stream)

    def _copy_and_wait(self, to: int, source: int, nbytes: int, stream: Any) -> None:
        self.synchronize(stream)
        self.copy(to, source, nbytes, stream)
        self._do("hipStreamSynchronize", stream)

    def load(self, code: bytes) -> tuple[Any, dict[str, Function]]:
        kernels = checked_code_object(code, self.chip).kernels
        module = self._new("hipModuleLoadData", code, kind=LoadError)
        return module, {
            name: describe(kernel, self._new("hipModuleGetFunction", module, name.encode(), kind=LoadError))
            for name, kernel in kernels.items()
        }

    def unload(self, module: Any) -> None:
        self._here(self._hip.library.hipDeviceSynchronize)
        self._release("hipModuleUnload", module)

    def launcher(self, function: Function, grid: Dim3, block: Dim3, shared_bytes: int) -> Launcher:
        staging, size = self._staging, size_prefix(function)
        direct = partial(self._hip.launch_kernel, pointer(function.handle), *grid, *block, shared_bytes)
        launch_kernel = partial(self._here, direct) if self._has_siblings else direct

        def launch(arguments: bytes, stream: Any) -> None:
            buffer, extra = staging.parts
            buffer.raw = size + arguments
            if status := launch_kernel(
                pointer(stream) if stream else None, None, extra if arguments else None
            ):
                raise self._hip.failure(status, f"launching {function.name}", LaunchError)

        return launch

    def driver_launch(self, function: Function, grid: Dim3, block: Dim3, shared_bytes: int) -> DriverLaunch:
        library = self._hip.library
        return DriverLaunch(
            DriverLaunch.HIP,
            (*grid, *block, shared_bytes),
            cast(library.hipModuleLaunchKernel, c_void_p),
            function.handle,
            get_device=cast(library.hipGetDevice, c_void_p) if self._has_siblings else None,
            ordinal=self._ordinal,
        )

    def begin_capture(self, stream: Any) -> None:
        self._do("hipStreamBeginCapture", stream, _RELAXED_CAPTURE)

    def end_capture(self, stream: Any) -> Any:
        graph = c_void_p()
        self._do("hipStreamEndCapture", stream, byref(graph))
        try:
            return self._new("hipGraphInstantiate", graph, None, None, 0)
        finally:
            self._release("hipGraphDestroy", graph)

    def launch_graph(self, graph: Any, stream: Any) -> None:
        self._do("hipGraphLaunch", graph, stream)

    def destroy_graph(self, graph: Any) -> None:
        self._here(self._hip.library.hipDeviceSynchronize)  # a launch may still be reading its arguments
        self._release("hipGraphExecDestroy", graph)

    def create_stream(self) -> Any:
        return self._new("hipStreamCreateWithFlags", _NON_BLOCKING)

    def destroy_stream(self, stream: Any) -> None:
        self._release("hipStreamDestroy", stream)

    def stream_done(self, stream: Any) -> bool:
        return self._here(self._hip.is_done, "hipStreamQuery", stream)

    def synchronize(self, stream: Any) -> None:
        super().synchronize(stream)
        self._do("hipStreamSynchronize", stream)  # only this writes the GPU's caches back for the host

    def record_event(self, stream: Any) -> Any:
        event = self._new("hipEventCreate")
        self._do("hipEventRecord", event, stream)
        return event

    def destroy_event(self, event: Any) -> None:
        self._release("hipEventDestroy", event)

    def wait_for_event(self, stream: Any, event: Any) -> None:
        self._do("hipStreamWaitEvent", stream, event, 0)

    def event_done(self, event: Any) -> bool:
        return self._here(self._hip.is_done, "hipEventQuery", event)

    def seconds_between(self, start: Any, end: Any) -> float:
        return float(self._here(self._hip.get, c_float, "hipEventElapsedTime", start, end)) / 1000
