"""NVRTC, for NVIDIA GPUs."""

from typing import Any

from anygfx._support.errors import CompileError
from anygfx.compiler.base import Compiler


class Nvrtc(Compiler):
    name = "nvrtc"
    suffix = ".cubin"

    def __init__(self, architecture: str) -> None:
        try:
            from cuda.bindings import nvrtc

            _, major, minor = nvrtc.nvrtcVersion()
        except (ImportError, RuntimeError) as error:
            raise CompileError("NVIDIA GPUs need NVRTC: install anygfx with its `cuda` extra") from error
        self._nvrtc: Any = nvrtc
        self._version = f"{major}.{minor}"
        self.options = (f"--gpu-architecture={architecture}", "--std=c++17")
        self.platform_defines = {"ANYGFX_NVIDIA": 1, "ANYGFX_WAVE_SIZE": 32}

    @property
    def version(self) -> str:
        return self._version

    def _compile(self, unit: str) -> bytes:
        nvrtc = self._nvrtc
        options = [option.encode() for option in self.options]
        _, program = nvrtc.nvrtcCreateProgram(unit.encode(), b"kernel.cu", 0, [], [])
        try:
            (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
            if status:
                log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
                nvrtc.nvrtcGetProgramLog(program, log)
                raise CompileError(log.rstrip(b"\0").decode(errors="replace").strip() or status.name)
            cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
            nvrtc.nvrtcGetCUBIN(program, cubin)
            return bytes(cubin)
        finally:
            nvrtc.nvrtcDestroyProgram(program)
