"""The CUDA backend, over the driver API and each GPU's primary context, which PyTorch and CuPy share."""

import ctypes
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anygfx._support.errors import DeviceError, Error, KernelFault, LaunchError, LoadError, OutOfMemory
from anygfx.compiler.nvrtc import Nvrtc
from anygfx.compute.runtime.backend import Chip, Dim3, DriverLaunch, Function, Launcher, Parameter, Traversal
from anygfx.compute.runtime.dlpack import CUDA
from anygfx.compute.runtime.driver import (
    FATAL,
    NOT_READY,
    DriverBackend,
    Staging,
    pointer,
    size_prefix,
    unconverted,
)
from anygfx.compute.runtime.layout import Layout, Shape

try:
    from cuda.bindings import driver
except ImportError as error:
    raise DeviceError("NVIDIA GPUs need cuda-bindings: install anygfx with its `cuda` extra") from error

_Status = driver.CUresult
_STATIC_LDS_LIMIT = 48 * 1024
_LAUNCH_CONFIG = struct.Struct("7IPPI4x")  # CUlaunchConfig: the sizes, the stream and the attributes
_LAUNCH_VERSION = 12000  # of the interface that has that structure
_WRONG_CONTEXT = (_Status.CUDA_ERROR_INVALID_CONTEXT, _Status.CUDA_ERROR_INVALID_HANDLE)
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


def _early_start() -> Any:
    """The attribute of a launch whose kernel may start before its turn."""
    attribute = driver.CUlaunchAttribute()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    return attribute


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
        self.default_stream = 0
        self.dlpack_device = (CUDA, ordinal)
        self._context = _call(driver.cuDevicePrimaryCtxRetain, gpu)
        self._staging = Staging(end_mark=0)
        address, _ = _call(driver.cuGetProcAddress, b"cuLaunchKernelEx", _LAUNCH_VERSION, 0)
        self._launch_address = int(address)
        self._early_start = _early_start()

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

    def copy(self, destination: int, source: int, nbytes: int, stream: Any) -> None:
        self._do(driver.cuMemcpyDtoDAsync, destination, source, nbytes, stream)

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
        attributes, sizes = self._attributes(function), (*grid, *block, shared_bytes)
        on_default = _LAUNCH_CONFIG.pack(*sizes, 0, *attributes)
        launch_kernel, handle = unconverted(self._launch_address), pointer(int(function.handle))
        staging, size = self._staging, size_prefix(function)

        def launch(arguments: bytes, stream: Any) -> None:
            buffer, extra = staging.parts
            buffer.raw = size + arguments
            config = _LAUNCH_CONFIG.pack(*sizes, stream, *attributes) if stream else on_default
            # The driver refuses a kernel of another context, which is quicker than asking whose turn it is.
            if status := launch_kernel(config, handle, None, extra if arguments else None):
                if status in _WRONG_CONTEXT:
                    status = self._status(launch_kernel, config, handle, None, extra if arguments else None)
                if status:
                    raise _failure(_Status(status), f"launching {function.name}", LaunchError)

        return launch

    def driver_launch(self, function: Function, grid: Dim3, block: Dim3, shared_bytes: int) -> DriverLaunch:
        sizes, (attributes, count) = (*grid, *block, shared_bytes), self._attributes(function)
        return DriverLaunch(
            DriverLaunch.CUDA, sizes, self._launch_address, int(function.handle), attributes, None, count
        )

    def _attributes(self, function: Function) -> tuple[int, int]:
        """Their address, and how many there are."""
        return (self._early_start.getPtr(), 1) if function.starts_early else (0, 0)

    def begin_capture(self, stream: Any) -> None:
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self._do(driver.cuStreamBeginCapture, stream, mode)

    def end_capture(self, stream: Any) -> Any:
        graph = self._do(driver.cuStreamEndCapture, stream)
        try:
            return self._do(driver.cuGraphInstantiate, graph, 0)
        finally:
            self._status(driver.cuGraphDestroy, graph)

    def launch_graph(self, graph: Any, stream: Any) -> None:
        self._do(driver.cuGraphLaunch, graph, stream)

    def destroy_graph(self, graph: Any) -> None:
        self._status(driver.cuGraphExecDestroy, graph)

    def tensor_map(self, layout: Layout, box: Shape, traversal: Traversal | None) -> bytes:
        itemsize, some_address = layout.dtype.itemsize, 0x7E5A_1234_5670
        if traversal is None:
            encode, steps = driver.cuTensorMapEncodeTiled, (1,) * layout.ndim
            sizes: list[Any] = [[driver.cuuint32_t(length) for length in reversed(box)]]
        else:
            encode, steps = driver.cuTensorMapEncodeIm2col, (1, *traversal.steps, 1)
            sizes = [list(traversal.lower), list(traversal.upper), box[-1], box[-2]]
        encoded = self._do(
            encode,
            getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * itemsize}"),
            layout.ndim,
            some_address,
            [driver.cuuint64_t(length) for length in reversed(layout.shape)],
            [driver.cuuint64_t(stride * itemsize) for stride in reversed(layout.strides[:-1])],
            *sizes,
            [driver.cuuint32_t(step) for step in steps],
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
        return int(self._do(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING))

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
