"""What the runtime needs from a driver. Addresses and handles are the driver's own."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anygfx.targets import Feature, Target

if TYPE_CHECKING:
    from anygfx.compiler.base import Builder
    from anygfx.compute.runtime.layout import Layout, Shape
    from anygfx.prove.engine import Counts
    from anygfx.prove.engine.timing import Estimate

Dim3 = tuple[int, int, int]
Launcher = Callable[[bytes, Any], None]  # takes the packed arguments and a stream handle
Work = Callable[[Any], None]  # queues itself on the stream whose handle it is given

_FIRST_WITH_MMA = 80


@dataclass(frozen=True)
class Chip:
    """What a plan may know of a GPU."""

    wave_size: int
    compute_units: int
    lds_bytes: int
    target: Target | None  # None on NVIDIA
    compute_capability: int = 0  # on NVIDIA: 90 for sm_90

    @property
    def has_matrix_unit(self) -> bool:
        """Whether a wave has a matrix instruction for 16-bit floats."""
        if self.target is None:
            return self.compute_capability >= _FIRST_WITH_MMA
        return not self.target.features.isdisjoint({Feature.MFMA, Feature.WMMA})

    @property
    def has_warpgroups(self) -> bool:
        """Whether four waves can share a matrix instruction, which bulk copies feed."""
        return self.compute_capability == 90


class Traversal(NamedTuple):
    """The pixels that a bulk copy of an image's windows steps through. x comes before y."""

    lower: Shape  # the first, from the image's first
    upper: Shape  # the last, from the image's last
    steps: Shape


class Parameter(NamedTuple):
    offset: int
    size: int
    is_pointer: bool | None  # None where the code object doesn't say


@dataclass(frozen=True)
class Function:
    """A loaded kernel."""

    name: str
    handle: Any
    parameters: tuple[Parameter, ...]
    max_threads: int
    lds_bytes: int
    starts_early: bool = False  # it waits for the stream's earlier kernels itself


class DriverLaunch(ctypes.Structure):
    """What native/program.c needs to hand a kernel to a driver. Zeros leave that to the `Launcher`."""

    CUDA, HIP = 1, 2
    _fields_ = (
        ("driver", ctypes.c_uint32),
        ("sizes", ctypes.c_uint32 * 7),  # the grid, the block and the dynamic LDS
        *((name, ctypes.c_void_p) for name in ("launch", "function", "attributes", "get_device")),
        ("attribute_count", ctypes.c_uint32),
        ("ordinal", ctypes.c_int32),
    )


class Backend(ABC):
    spec: str  # such as "cuda:0"
    name: str
    chip: Chip
    compiler: Builder
    default_stream: Any
    dlpack_device: tuple[int, int]
    pools_memory = True
    is_asynchronous = True  # so a caller already expects work, and its errors, to come later
    strict = False
    seed: int | None = None
    pci_address: str | None = None  # such as 0000:03:00.0
    counts: Counts | None = None

    @abstractmethod
    def allocate(self, nbytes: int) -> int: ...

    @abstractmethod
    def free(self, address: int) -> None:
        """Waits for any work that still uses the memory."""

    @abstractmethod
    def memory_info(self) -> tuple[int, int]:
        """Free and total bytes."""

    @abstractmethod
    def upload(self, address: int, source: NDArray[np.uint8], stream: Any, offset: int = 0) -> None:
        """Copies to `offset` bytes into an allocation, and returns once `source` may change."""

    @abstractmethod
    def download(self, destination: NDArray[np.uint8], address: int, offset: int, stream: Any) -> None:
        """Copies from `offset` bytes into an allocation, and returns once `destination` is filled."""

    @abstractmethod
    def copy(self, destination: int, source: int, nbytes: int, stream: Any) -> None:
        """Queues a copy within the device."""

    def host_pointer(self, address: int, nbytes: int) -> int | None:
        """Where the host may read and write an allocation, if it can."""
        return None

    def borrow(self, pointer: int, nbytes: int) -> int:
        """The address under which kernels see another library's memory, until `give_back`."""
        return pointer

    def give_back(self, address: int) -> None:
        return

    @abstractmethod
    def load(self, code: bytes) -> tuple[Any, dict[str, Function]]:
        """A module's handle and kernels. Raises LoadError for code that doesn't suit the device."""

    @abstractmethod
    def unload(self, module: Any) -> None: ...

    @abstractmethod
    def launcher(self, function: Function, grid: Dim3, block: Dim3, shared_bytes: int) -> Launcher: ...

    def driver_launch(self, function: Function, grid: Dim3, block: Dim3, shared_bytes: int) -> DriverLaunch:
        """What `launcher` does, as data."""
        return DriverLaunch()

    def estimating(self) -> AbstractContextManager[list[Estimate]]:
        """On a virtual GPU, collects the timing model's estimate of each launch that this thread makes."""
        raise NotImplementedError

    def tensor_map(self, layout: Layout, box: Shape, traversal: Traversal | None) -> bytes:
        """What follows the address in a tensor map, on a chip that has bulk copies."""
        raise NotImplementedError

    @abstractmethod
    def create_graph(self, work: Sequence[Work]) -> Any:
        """A graph that does the work in order. None of it runs yet."""

    @abstractmethod
    def launch_graph(self, graph: Any, stream: Any) -> None: ...

    @abstractmethod
    def destroy_graph(self, graph: Any) -> None: ...

    @abstractmethod
    def create_stream(self) -> Any: ...

    @abstractmethod
    def destroy_stream(self, stream: Any) -> None: ...

    @abstractmethod
    def synchronize(self, stream: Any) -> None: ...

    @abstractmethod
    def record_event(self, stream: Any) -> Any: ...

    @abstractmethod
    def destroy_event(self, event: Any) -> None: ...

    @abstractmethod
    def wait_for_event(self, stream: Any, event: Any) -> None: ...

    @abstractmethod
    def event_done(self, event: Any) -> bool: ...

    @abstractmethod
    def synchronize_event(self, event: Any) -> None: ...

    @abstractmethod
    def seconds_between(self, start: Any, end: Any) -> float: ...
