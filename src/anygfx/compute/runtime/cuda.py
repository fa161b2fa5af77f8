"""The CUDA backend, over the driver API and each GPU's primary context, which PyTorch and CuPy share."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anygfx._support.errors import DeviceError, Error, KernelFault, LaunchError, LoadError, OutOfMemory
from anygfx.compiler.nvrtc import Nvrtc
from anygfx.compute.runtime.backend import Chip, Dim3, Function, Launcher, Parameter
from anygfx.compute.runtime.dlpack import CUDA
from anygfx.compute.runtime.driver import FATAL, NOT_READY, DriverBackend, Staging
from anygfx.compute.runtime.layout import Layout, Shape

try:
    from cuda.bindings import driver
except ImportError as error:
    raise DeviceError("NVIDIA GPUs need cuda-bindings: install anygfx with its `cuda` extra") from error

_Status = driver.CUresult
_STATIC_LDS_LIMIT = 48 * 1024
_LAUNCH_SIZES = ("gridDimX", "gridDimY", "gridDimZ", "blockDimX", "blockDimY", "blockDimZ", "sharedMemBytes")
_TENSOR_MAP_BYTES = 128
_ELF_MACHINE_CUDA = (190).to_bytes(2, "little")


def _failure(status: Any, doing: str, kind: type[Error] = DeviceError) -> Error:
    reason = (driver.cuGetErrorString(status)[1] or b"unknown error").decode()
    if status in FATAL:
        return KernelFault(
            f"a kernel faulted: {reason}. CUDA cannot recover from this, so the GPU is unusable until the "
            "process restarts. On a virtual GPU, a fault names its instruction and lane."
        )
    if status == _Status.CUDA_ERROR_OUT_OF_MEMORY:
        kind = OutOfMemory
    return kind(f"{doing} failed: {reason} ({status.name})")


def _call(function: Callable[..., Any], *arguments: Any, kind: type[Error] = DeviceError) -> Any:
    status, *results = function(*arguments)
    if status:
        raise _failure(status, function.__name__, kind)
    return results[0] if len(results) == 1 else results


def _early_launch(handle: Any, *sizes: int) -> Callable[[Any, int, int], Any]:
    """Like `cuLaunchKernel` with its first arguments bound, but the kernel may start before its turn."""
    attribute = driver.CUlaunchAttribute()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    latest: tuple[Any, Any] = (None, None)  # a stream and its configuration, which threads share

    def launch(stream: Any, parameters: int, extra: int) -> Any:
        nonlocal latest
        known, config = latest
        if known is not stream:
            config = driver.CUlaunchConfig()
            for field, size in zip(_LAUNCH_SIZES, sizes, strict=True):
                setattr(config, field, size)
            config.hStream, config.attrs, config.numAttrs = stream, [attribute], 1
            latest = stream, config
        return driver.cuLaunchKernelEx(config, handle, parameters, extra)

    return launch


def device_count() -> int:
    try:
        _call(driver.cuInit, 0)
    except Error:
        raise
    except (RuntimeError, OSError) as error:
        raise DeviceError("NVIDIA's driver library was not found") from error
    return int(_call(driver.cuDeviceGetCount))


class CudaBackend(DriverBackend):
    def __init__(self, ordinal: int) -> None:
        count = device_count()
        if ordinal >= count:
            raise DeviceError(f"there is no cuda:{ordinal}: this machine has {count} NVIDIA GPUs")
        gpu = _call(driver.cuDeviceGet, ordinal)

        def attribute(name: str) -> int:
            which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(_call(driver.cuDeviceGetAttribute, which, gpu))

        self.spec = f"cuda:{ordinal}"
        self.name = _call(driver.cuDeviceGetName, 256, gpu).split(b"\0")[0].decode()
        self.chip = Chip(
            attribute("WARP_SIZE"),
            attribute("MULTIPROCESSOR_COUNT"),
            attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            target=None,
            compute_capability=10 * attribute("COMPUTE_CAPABILITY_MAJOR")
            + attribute("COMPUTE_CAPABILITY_MINOR"),
        )
        self.compiler = Nvrtc(f"sm_{self.chip.compute_capability}{'a' if self.chip.has_warpgroups else ''}")
        self.pci_address = _call(driver.cuDeviceGetPCIBusId, 32, gpu).split(b"\0")[0].decode()
        self.default_stream = driver.CUstream(0)
        self.dlpack_device = (CUDA, ordinal)
        self._context = _call(driver.cuDevicePrimaryCtxRetain, gpu)
        self._staging = Staging(end_mark=0)

    def _status(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls the driver in our context, and leaves the thread's own as another library set it."""
        driver.cuCtxPushCurrent(self._context)
        try:
            return function(*arguments)
        finally:
            driver.cuCtxPopCurrent()

    def _do(self, function: Callable[..., Any], *arguments: Any, kind: type[Error] = DeviceError) -> Any:
        return self._status(lambda: _call(function, *arguments, kind=kind))

    def allocate(self, nbytes: int) -> int:
        if nbytes >= 2**62:
            raise OutOfMemory(f"no GPU holds {nbytes} bytes")
        return int(self._do(driver.cuMemAlloc, nbytes))

    def free(self, address: int) -> None:
        self._status(driver.cuCtxSynchronize)
        self._status(driver.cuMemFree, address)

    def memory_info(self) -> tuple[int, int]:
        free, total = self._do(driver.cuMemGetInfo)
        return free, total

    def upload(self, address: int, source: NDArray[np.uint8], stream: Any, offset: int = 0) -> None:
        self.synchronize(stream)
        self._do(driver.cuMemcpyHtoDAsync, address + offset, source.ctypes.data, source.nbytes, stream)
        self.synchronize(stream)

    def download(self, destination: NDArray[np.uint8], address: int, offset: int, stream: Any) -> None:
        self.synchronize(stream)
        self._do(
            driver.cuMemcpyDtoHAsync, destination.ctypes.data, address + offset, destination.nbytes, stream
        )
        self.synchronize(stream)

    def load(self, code: bytes) -> tuple[Any, dict[str, Function]]:
        if code.startswith(b"\x7fELF") and code[18:20] != _ELF_MACHINE_CUDA:
            raise LoadError(
                f"the code object was not built for an NVIDIA GPU, but the device is a {self.name}"
            )
        module = self._do(driver.cuModuleLoadData, code + b"\0", kind=LoadError)
        count = self._do(driver.cuModuleGetFunctionCount, module)
        handles = self._do(driver.cuModuleEnumerateFunctions, count, module) if count else []
        # See kernels/platform/early_start.h.
        starts_early = not self._status(driver.cuModuleGetGlobal, module, b"anygfx_starts_early")[0]
        functions = [self._describe(handle, starts_early) for handle in handles]
        return module, {function.name: function for function in functions}

    def _describe(self, handle: Any, starts_early: bool) -> Function:
        self._do(driver.cuFuncLoad, handle, kind=LoadError)
        parameters: list[Parameter] = []
        while True:
            status, offset, size = self._status(driver.cuFuncGetParamInfo, handle, len(parameters))
            if status:
                break
            parameters.append(Parameter(offset, size, None))
        max_threads, lds_bytes = (
            self._do(
                driver.cuFuncGetAttribute,
                getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}"),
                handle,
            )
            for name in ("MAX_THREADS_PER_BLOCK", "SHARED_SIZE_BYTES")
        )
        name = self._do(driver.cuFuncGetName, handle).decode()
        return Function(name, handle, tuple(parameters), max_threads, lds_bytes, starts_early)

    def unload(self, module: Any) -> None:
        self._status(driver.cuCtxSynchronize)
        self._status(driver.cuModuleUnload, module)

    def launcher(self, function: Function, grid: Dim3, block: Dim3, shared_bytes: int) -> Launcher:
        if function.lds_bytes + shared_bytes > _STATIC_LDS_LIMIT:
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._do(
                driver.cuFuncSetAttribute, function.handle, limit, self.chip.lds_bytes - function.lds_bytes
            )
        fixed = (function.handle, *grid, *block, shared_bytes)
        staging, ours, current = self._staging, int(self._context), driver.cuCtxGetCurrent
        direct = _early_launch(*fixed) if function.starts_early else partial(driver.cuLaunchKernel, *fixed)
        in_context = partial(self._status, direct)

        def launch(arguments: bytes, stream: Any) -> None:
            buffer, size, extra = staging.parts
            buffer.raw, size.value = arguments, len(arguments)
            # Asking for the context takes a fifth of the time of pushing and popping it.
            launch_kernel = direct if int(current()[1] or 0) == ours else in_context
            (status,) = launch_kernel(stream, 0, extra if arguments else 0)
            if status:
                raise _failure(status, f"launching {function.name}", LaunchError)

        return launch

    def tensor_map(self, layout: Layout, box: Shape) -> bytes:
        itemsize, some_address = layout.dtype.itemsize, 0x7E5A_1234_5670
        encoded = self._do(
            driver.cuTensorMapEncodeTiled,
            getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * itemsize}"),
            layout.ndim,
            some_address,
            [driver.cuuint64_t(length) for length in reversed(layout.shape)],
            [driver.cuuint64_t(stride * itemsize) for stride in reversed(layout.strides[:-1])],
            [driver.cuuint32_t(length) for length in reversed(box)],
            [driver.cuuint32_t(1)] * layout.ndim,
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{box[-1] * itemsize}B"),
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        # Each call writes its own address over the first word, which is far cheaper than asking the driver.
        packed = ctypes.string_at(encoded.getPtr(), _TENSOR_MAP_BYTES)
        if int.from_bytes(packed[:8], "little") != some_address:
            raise DeviceError(
                "this NVIDIA driver's tensor maps don't start with the address, as anygfx expects"
            )
        return packed[8:]

    def create_stream(self) -> Any:
        return self._do(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)

    def destroy_stream(self, stream: Any) -> None:
        self._status(driver.cuStreamDestroy, stream)

    def stream_done(self, stream: Any) -> bool:
        return self._finished(driver.cuStreamQuery, stream)

    def record_event(self, stream: Any) -> Any:
        event = self._do(driver.cuEventCreate, 0)
        self._do(driver.cuEventRecord, event, stream)
        return event

    def destroy_event(self, event: Any) -> None:
        self._status(driver.cuEventDestroy, event)

    def wait_for_event(self, stream: Any, event: Any) -> None:
        self._do(driver.cuStreamWaitEvent, stream, event, 0)

    def event_done(self, event: Any) -> bool:
        return self._finished(driver.cuEventQuery, event)

    def seconds_between(self, start: Any, end: Any) -> float:
        return float(self._do(driver.cuEventElapsedTime, start, end)) / 1000

    def _finished(self, query: Callable[..., Any], handle: Any) -> bool:
        (status,) = self._status(query, handle)
        if status and status != NOT_READY:
            raise _failure(status, query.__name__)
        return not status
