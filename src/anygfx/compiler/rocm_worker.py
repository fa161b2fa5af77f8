"""A program that compiles one source with hipRTC or comgr, so that their aborts spare the user's process.

It reads a JSON request on standard input and writes the code object to the file that the request names.
It imports nothing of anygfx, so that it starts quickly.
"""

from __future__ import annotations

import ctypes
import json
import sys
from collections.abc import Callable
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

_SOURCE, _LOG, _EXECUTABLE = 1, 5, 8  # comgr's kinds of data
# comgr 3 renumbered its languages and actions. By major version: HIP, and the steps to an executable.
_HIP_LANGUAGE = {2: 4, 3: 3}
_STEPS = {2: (2, 6, 9), 3: (2, 4, 7)}


def _library_with(symbol: str, candidates: list[str]) -> ctypes.CDLL:
    for candidate in candidates:
        try:
            library = ctypes.CDLL(candidate)
        except OSError:
            continue
        if hasattr(library, symbol):
            return library
    sys.exit(f"no ROCm library with {symbol} was found; set ROCM_PATH")


def _strings(words: list[str]) -> Any:
    return (c_char_p * len(words))(*(word.encode() for word in words))


def _read(size_of: Callable[[Any], object], fill: Callable[[Any, Any], object]) -> bytes:
    size = c_size_t()
    size_of(byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    fill(byref(size), buffer)
    return buffer.raw


def _text(log: bytes) -> str:
    return log.rstrip(b"\0").decode(errors="replace").strip()


def hiprtc(candidates: list[str], source: bytes, target: str, options: list[str]) -> bytes:
    rtc, program = _library_with("hiprtcCompileProgram", candidates), c_void_p()

    def result(kind: str) -> bytes:
        size_of, fill = rtc[f"hiprtcGet{kind}Size"], rtc[f"hiprtcGet{kind}"]
        return _read(lambda size: size_of(program, size), lambda _, buffer: fill(program, buffer))

    if status := rtc.hiprtcCreateProgram(byref(program), source, b"kernel.hip", 0, None, None):
        sys.exit(f"hiprtcCreateProgram failed with status {status}")
    if status := rtc.hiprtcCompileProgram(program, len(options), _strings(options)):
        sys.exit(
            _text(result("ProgramLog")) or f"hiprtcCompileProgram failed for {target} with status {status}"
        )
    return result("Code")


def comgr(candidates: list[str], source: bytes, target: str, options: list[str]) -> bytes:
    library, major = _library_with("amd_comgr_do_action", candidates), c_size_t()
    library.amd_comgr_get_version(byref(major), byref(c_size_t()))
    if major.value not in _STEPS:
        sys.exit(f"comgr {major.value} is not known to this version of anygfx")

    def call(name: str, *arguments: Any) -> None:
        if status := library[f"amd_comgr_{name}"](*arguments):
            sys.exit(f"amd_comgr_{name} failed for {target} with status {status}")

    def new(name: str, *arguments: Any) -> c_uint64:
        handle = c_uint64()
        call(name, *arguments, byref(handle))
        return handle

    def first_of(kind: int, results: c_uint64) -> bytes:
        data = new("action_data_get_data", results, kind, c_size_t(0))
        return _read(lambda size: call("get_data", data, size, None), lambda *to: call("get_data", data, *to))

    data, inputs, action = new("create_data", _SOURCE), new("create_data_set"), new("create_action_info")
    call("set_data", data, c_size_t(len(source)), source)
    call("set_data_name", data, b"kernel.hip")
    call("data_set_add", inputs, data)
    call("action_info_set_language", action, _HIP_LANGUAGE[major.value])
    call("action_info_set_isa_name", action, f"amdgcn-amd-amdhsa--{target}".encode())
    call("action_info_set_logging", action, True)
    for_codegen = [option for option in options if option.startswith(("-m", "-O"))]
    for step, words in zip(
        _STEPS[major.value], ([*options, "-nogpuinc", "-nogpulib"], for_codegen, []), strict=True
    ):
        call("action_info_set_option_list", action, _strings(words), c_size_t(len(words)))
        results = new("create_data_set")
        if library.amd_comgr_do_action(step, action, inputs, results):
            sys.exit(_text(first_of(_LOG, results)) or f"comgr failed for {target}")
        inputs = results
    return first_of(_EXECUTABLE, inputs)


if __name__ == "__main__":
    request = json.load(sys.stdin)
    compile_with = {"hiprtc": hiprtc, "comgr": comgr}[request["compiler"]]
    code = compile_with(
        request["libraries"], request["source"].encode(), request["target"], request["options"]
    )
    Path(request["output"]).write_bytes(code)
