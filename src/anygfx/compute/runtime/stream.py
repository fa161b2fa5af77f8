"""Queues of GPU work, and marks in them."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sized
from typing import TYPE_CHECKING, Any

from anygfx._support.errors import BadType, BadValue, GraphError
from anygfx.compute.runtime.backend import Backend
from anygfx.compute.runtime.backlog import Backlog
from anygfx.compute.runtime.handle import Handle

if TYPE_CHECKING:
    from anygfx.compute.runtime.device import Device
    from anygfx.compute.runtime.graph import Capture
    from anygfx.compute.runtime.memory import Memory


def release_with(owner: object, release: Callable[..., object], *arguments: Any) -> None:
    """Calls `release` when `owner` is collected. At exit the driver cleans up by itself."""
    weakref.finalize(owner, release, *arguments).atexit = False


class Event(Handle):
    """A point in a stream's work. `Stream.record` makes one."""

    def __init__(self, stream: Stream) -> None:
        self._device, self._backend = stream._device, stream._backend
        self._handle = self._backend.record_event(handle_of(stream))
        self._was_captured = capture_of(stream) is not None
        release_with(self, self._backend.destroy_event, self._handle)

    @property
    def done(self) -> bool:
        return self._backend.event_done(self._handle)

    def synchronize(self) -> None:
        refuse_in_capture(self._device._default_stream, "waiting for an event")
        self._backend.synchronize_event(self._handle)

    def seconds_since(self, start: Event) -> float:
        """Waits for both events. On a virtual GPU this is the emulator's time, not a card's."""
        _require_same_device("start", start, Event, self._backend)
        if start._was_captured or self._was_captured:
            raise GraphError(
                "an event that was recorded in a capture has no time, since a replay doesn't record it; "
                "expected events before and after the replay"
            )
        start.synchronize()
        self.synchronize()
        return self._backend.seconds_between(start._handle, self._handle)


class Stream(Handle):
    """Work in one stream runs in order. `Device.stream` makes one.

    An array may move between streams freely: an operation waits for the others that touched its operands.
    """

    def __init__(self, device: Device, handle: Any, lender: Callable[[int], Memory] | None = None) -> None:
        self._device = device
        self._backend = device._backend
        self._handle = handle
        self._lender = lender  # another library's stream takes its memory from that library's pool
        self._captures: dict[threading.Thread, Capture] = {} if lender else device._captures
        self._backlog = Backlog(handle, is_open=self._backend.is_asynchronous)

    def __repr__(self) -> str:
        return f"<Stream {self._handle:#x} on {self._backend.spec}>"

    @property
    def device(self) -> Device:
        return self._device

    @property
    def handle(self) -> int:
        """The driver's handle, for other libraries."""
        return int(handle_of(self))

    def synchronize(self) -> None:
        refuse_in_capture(self, "synchronising")
        self._backend.synchronize(handle_of(self))

    def record(self) -> Event:
        return Event(self)

    def wait(self, other: Event | Stream) -> None:
        """Holds this stream's later work until `other` is reached. The host does not wait."""
        event = other.record() if isinstance(other, Stream) else other
        _require_same_device("other", event, Event, self._backend)
        self._backend.wait_for_event(self._handle, event._handle)


def handle_of(stream: Stream) -> Any:
    """The backend's handle, once the driver has all of the stream's earlier work."""
    if stream._backlog:
        stream._backlog.flush()
    return stream._handle


def direct_handle(stream: Stream) -> Any:
    """The backend's handle, or None while a launch may have to join a capture or the backlog."""
    return None if stream._backlog or stream._captures else stream._handle


def direct_state(stream: Stream) -> tuple[Any, Sized, Sized]:
    """For C: the backend's handle, and the two collections that `direct_handle` needs to be empty."""
    return stream._handle, stream._backlog, stream._captures


def backlog_of(stream: Stream) -> Backlog:
    return stream._backlog


def capture_of(stream: Stream) -> Capture | None:
    """What takes this thread's work on the stream, while a graph is being captured."""
    return stream._captures.get(threading.current_thread()) if stream._captures else None


def refuse_in_capture(stream: Stream, step: str) -> None:
    if capture_of(stream):
        raise GraphError(
            f"{step} is not possible while a graph is being captured, since the captured work runs only "
            "when the graph is replayed; expected this step before or after the capture"
        )


def checked_stream(stream: Stream, backend: Backend) -> Stream:
    _require_same_device("stream", stream, Stream, backend)
    return stream


def _require_same_device(name: str, given: Event | Stream, kind: type, backend: Backend) -> None:
    if not isinstance(given, kind):
        raise BadType(f"{name} must be an anygfx.{kind.__name__}, not {type(given).__name__}")
    if given._backend is not backend:
        raise BadValue(
            f"{name} belongs to another device ({given._backend.spec}); expected one of {backend.spec}"
        )
