"""`torch.Generator("anygfx")`. PyTorch lets no Python device make generators, so the class is replaced."""

from __future__ import annotations

from typing import Any

import torch

from anygfx.compute.frameworks.torch.device.current import NAME, check_index

_Native: Any = torch.Generator


class DeviceGenerator(_Native):
    """To PyTorch's C++ it is a CPU generator, from which each operator on the device draws its seed."""

    def __new__(cls) -> DeviceGenerator:
        return super().__new__(cls, "cpu")

    @property
    def device(self) -> torch.device:
        return torch.device(NAME, 0)

    def clone_state(self) -> DeviceGenerator:
        return _restored(self.get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.get_state(),)


def _restored(state: torch.Tensor) -> DeviceGenerator:
    return DeviceGenerator().set_state(state)


class _StandsForNative(type(_Native)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Native) if cls is Generator else super().__instancecheck__(instance)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, _Native) if cls is Generator else super().__subclasscheck__(subclass)


class Generator(_Native, metaclass=_StandsForNative):
    __doc__ = _Native.__doc__
    __module__ = "torch"

    def __new__(cls, device: Any = None) -> Any:
        if device is not None and torch.device(device).type == NAME:
            check_index(torch.device(device))
            return DeviceGenerator()
        return _Native(device) if cls is Generator else super().__new__(cls, device)


def replace_generator() -> None:
    torch.Generator = Generator
