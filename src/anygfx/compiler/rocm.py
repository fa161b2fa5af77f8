"""A ROCm installation's own compilers, hipRTC and comgr."""

from __future__ import annotations

import functools
import hashlib
import json
from pathlib import Path
from typing import ClassVar

from anygfx._support.errors import CompileError
from anygfx._support.processes import python_command
from anygfx.compiler import rocm_libraries
from anygfx.compiler.amd import AmdCompiler
from anygfx.compiler.tools import run_tool, workspace
from anygfx.targets import Feature, Target

_WORKER = Path(__file__).with_name("rocm_worker.py")
_PATIENCE_SECONDS = 600


class _InWorker(AmdCompiler):
    libraries: ClassVar[tuple[str, ...]]

    def __init__(self, target: Target, wave: int, code_object_version: int = 5) -> None:
        super().__init__(target, wave, code_object_version)
        if Feature.TRUE16 in target.features:
            # Clang 21 uses half a register while a load into its other half is in flight, which isn't safe.
            self.options += ("-Xclang", "-target-feature", "-Xclang", "-real-true16")

    @functools.cached_property
    def version(self) -> str:
        """A code object's digest. It names its clang, while the version numbers don't change by release."""
        return hashlib.sha256(self._compile('extern "C" __attribute__((global)) void probe() {}')).hexdigest()

    def _compile(self, unit: str) -> bytes:
        with workspace() as folder:
            request = {
                "compiler": self.name,
                "libraries": [path for name in self.libraries for path in rocm_libraries.candidates(name)],
                "target": self.target.name,
                "options": self.options,
                "source": unit,
                "output": str(folder / "kernel.co"),
            }
            command = [*python_command(), "-I", "-S", str(_WORKER)]
            # With TMPDIR inside the workspace, files that a crash leaves are removed too.
            done = run_tool(command, json.dumps(request), {"TMPDIR": str(folder)}, _PATIENCE_SECONDS)
            if done.returncode == 1:
                raise CompileError(done.stderr.strip())
            if done.returncode:
                raise CompileError(
                    f"{self.name} crashed with status {done.returncode}\n{done.stderr}".strip()
                )
            return (folder / "kernel.co").read_bytes()


class HipRtc(_InWorker):
    name = "hiprtc"
    libraries = (rocm_libraries.HIPRTC, rocm_libraries.HIP)  # some builds have it inside the runtime


class Comgr(_InWorker):
    name = "comgr"
    libraries = (rocm_libraries.COMGR,)
