"""The private and experimental parts of PyTorch on which the device stands.

Each is looked up here, at import, so a release that lacks one is refused before anything is registered.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

missing: list[str] = []


def _private(path: str) -> Any:
    try:
        return operator.attrgetter(path)(torch)
    except AttributeError:
        missing.append(f"torch.{path}")
        return None


tensor_from_capsule = _private("_C._from_dlpack")
storage_from_address = _private("_C._construct_storage_from_data_pointer")
# Takes a tensor, sizes, strides and an increment of the offset. It checks nothing and skips the dispatcher.
reinterpret = _private("_C._dynamo.guards._reinterpret_tensor")
set_conj = _private("_C._set_conj")
set_neg = _private("_C._set_neg")
backend_name = _private("_C._get_privateuse1_backend_name")
DeviceType = _private("_C._autograd.DeviceType")
Engine = _private("_C._ImperativeEngine")
VALUE_FORMATTER = (_private("_tensor_str"), "_tensor_str")  # a module, and its function

_ExcludeKeys = _private("_C._ExcludeDispatchKeyGuard")
_registrations = _private("_C._dispatch_get_registrations_for_dispatch_key")
_set_up_backend = _private("utils.backend_registration._setup_privateuseone_for_python_backend")
_computed_kernel = _private("_C._dispatch_get_computed_kernel_for_dispatch_key")
_forbid_data_ptr = _private("_C._set_throw_on_mutable_data_ptr")
_create_empty = _private("_C._acc.create_empty_tensor")
_set_frame_strategy = _private("_C._dynamo.eval_frame.set_code_exec_strategy")
_FrameStrategy = _private("_C._dynamo.eval_frame._FrameExecStrategy")
_SKIP_FRAME = _private("_C._dynamo.eval_frame._FrameAction.SKIP")
_KeySet = _private("_C.DispatchKeySet")
_Key = _private("_C.DispatchKey")

# From PyTorch 2.12 on, two storages can exchange their memory.
swap_memory = getattr(torch.UntypedStorage, "_swap_data_ptr_", None)


def set_up_backend(name: str, module: Any) -> None:
    _set_up_backend(name, module)
    torch.utils.generate_methods_for_privateuse1_backend(
        for_tensor=False, for_module=False, for_packed_sequence=False, for_storage=True
    )


def set_engine(engine: Any) -> None:
    torch.autograd.Variable._execution_engine = engine


def replace_binding(name: str, function: Callable[..., Any]) -> None:
    """Replaces a C++ function of `torch._C`, if this release has it."""
    if hasattr(torch._C, name):
        setattr(torch._C, name, untraced(function))


def key_excluder(key: str) -> Callable[[], Any]:
    """Makes context managers within which the dispatcher skips a key."""
    return partial(_ExcludeKeys, _KeySet(getattr(_Key, key)))


def cast_on_cuda() -> set[str]:
    """The ATen overloads for which CUDA's autocast has a kernel."""
    return {name.removeprefix("aten::") for name in _registrations("AutocastCUDA")}


@cache
def cpu_kernel(name: str) -> Callable[..., Any]:
    """The CPU's kernel of an ATen operator. One that touches only metadata serves any device."""
    return partial(_computed_kernel(f"aten::{name}", _Key.CPU).call_boxed, _KeySet(_Key.CPU))


def bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    """A uint8 tensor over the whole of a storage on the device."""
    set_storage = cpu_kernel("set_.source_Storage_storage_offset")
    return set_storage(_create_empty((0,), torch.uint8), storage, 0, [storage.nbytes()], [1])


def forbid_access(storage: torch.UntypedStorage) -> None:
    """From now on, asking any tensor of this storage for its address raises."""
    _forbid_data_ptr(bytes_of(storage))


def untraced(function: Function) -> Function:
    """Keeps Dynamo out of a function and all that it calls. Unlike `torch.compiler.disable`, it is free."""
    if missing:
        return torch.compiler.disable(function)
    if code := getattr(function, "__code__", None):
        _set_frame_strategy(code, _FrameStrategy(_SKIP_FRAME, _SKIP_FRAME))
    return function
