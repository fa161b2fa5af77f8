"""From a device's name to the one Device object that stands for it."""

from __future__ import annotations

import functools
import os
import threading
import warnings
from collections.abc import Callable, Hashable

from anygfx.errors import AnygfxWarning, BadType, BadValue, DeviceError
from anygfx.runtime.backend import Backend
from anygfx.runtime.device import Device
from anygfx.runtime.layout import as_integer
from anygfx.targets import DEFAULT_VIRTUAL_TARGET

_opened: dict[Hashable, Device] = {}
_opening = threading.Lock()
_AMD_COMPILERS = ("clang", "hiprtc", "comgr")


def device(
    spec: str | Device | None = None,
    *,
    wave: int | None = None,
    strict: bool = False,
    compiler: str | None = None,
) -> Device:
    """Opens "cuda:N" or "virtual:GPU". The same request always gives the same object.

    With no `spec`: $ANYGFX_DEVICE, else the best real GPU, else a virtual one with a warning.
    `wave` picks the wave size where an AMD target has two. `strict` makes a virtual GPU also report
    missing waits, LDS races and values that nothing wrote.
    """
    if isinstance(spec, Device):
        if wave is None and not strict and compiler is None:
            return spec
        spec = str(spec)
    if spec is None:
        spec = os.environ.get("ANYGFX_DEVICE", "").strip() or _best_device()
    if not isinstance(spec, str):
        raise BadType(
            f"device must be a string such as 'cuda:0' or an anygfx.Device, not {type(spec).__name__}"
        )
    kind, _, which = spec.strip().partition(":")
    if kind.lower() not in _OPENERS:
        raise BadValue(
            f"device {spec!r} is not known; expected one like 'cuda:0' or 'virtual:{DEFAULT_VIRTUAL_TARGET}'"
        )
    key, open_backend = _OPENERS[kind.lower()](
        which, None if wave is None else as_integer("wave", wave), bool(strict), compiler
    )
    with _opening:
        if key not in _opened:
            _opened[key] = Device(open_backend())
        return _opened[key]


Opener = tuple[Hashable, Callable[[], Backend]]


def _virtual(which: str, wave: int | None, strict: bool, compiler: str | None) -> Opener:
    from anygfx.compiler.unlisted import resolve_target
    from anygfx.runtime.virtual import VirtualBackend

    if compiler not in (None, *_AMD_COMPILERS):
        raise BadValue(f"compiler is {compiler!r}; expected one of {', '.join(_AMD_COMPILERS)}")
    if compiler not in (None, "clang"):
        raise DeviceError(
            f"this version of anygfx cannot use {compiler} yet; the bundled clang serves every target"
        )
    target = resolve_target(which) if which else DEFAULT_VIRTUAL_TARGET
    wave_size = target.wave_sizes[0] if wave is None else wave
    return (target.name, wave_size, strict), lambda: VirtualBackend(target, wave_size, strict)


def _cuda(which: str, wave: int | None, strict: bool, compiler: str | None) -> Opener:
    if which and not which.isdecimal():
        raise BadValue(f"device 'cuda:{which}' is not known; expected a number, as in 'cuda:0'")
    if wave not in (None, 32):
        raise BadValue(f"wave must be 32 on an NVIDIA GPU, not {wave}")
    if strict:
        raise BadValue("strict needs a virtual GPU; a real one cannot make those checks")
    if compiler not in (None, "nvrtc"):
        raise BadValue(f"compiler is {compiler!r}; expected nvrtc on an NVIDIA GPU")
    from anygfx.runtime.cuda import CudaBackend

    ordinal = int(which or 0)
    return ("cuda", ordinal), lambda: CudaBackend(ordinal)


def _hip(which: str, wave: int | None, strict: bool, compiler: str | None) -> Opener:
    raise DeviceError(
        "this version of anygfx has no HIP backend yet; 'virtual:GPU' runs the same machine code"
    )


_OPENERS = {"virtual": _virtual, "cuda": _cuda, "hip": _hip}


@functools.cache
def _best_device() -> str:
    try:
        from anygfx.runtime.cuda import device_count

        if device_count():
            return "cuda:0"
        reason = "no NVIDIA GPU was found"
    except DeviceError as error:
        reason = str(error)
    spec = f"virtual:{DEFAULT_VIRTUAL_TARGET}"
    warnings.warn(
        f"no real GPU is usable ({reason}), so anygfx is emulating {spec} on the CPU, which is slow. "
        "Set ANYGFX_DEVICE to choose a device and silence this.",
        AnygfxWarning,
        stacklevel=3,
    )
    return spec
