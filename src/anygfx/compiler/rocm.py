"""A ROCm installation's own compilers, hipRTC and comgr."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import ClassVar

from anygfx.compiler import rocm_libraries
from anygfx.compiler.amd import AmdCompiler
from anygfx.errors import CompileError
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
        """Their version numbers stay the same from release to release, but a code object names its clang."""
        return hashlib.sha256(self._compile('extern "C" __attribute__((global)) void probe() {}')).hexdigest()

    def _compile(self, unit: str) -> bytes:
        try:
            with tempfile.TemporaryDirectory(prefix="anygfx-") as folder:
                output = Path(folder, "kernel.co")
                request = {
                    "compiler": self.name,
                    "libraries": [
                        each for name in self.libraries for each in rocm_libraries.candidates(name)
                    ],
                    "target": self.target.name,
                    "options": self.options,
                    "source": unit,
                    "output": str(output),
                }
                done = subprocess.run(
                    [*python_command(), "-I", "-S", _WORKER],
                    input=json.dumps(request),
                    capture_output=True,
                    encoding="utf-8",
                    errors="replace",
                    timeout=_PATIENCE_SECONDS,
                    env=os.environ | {"TMPDIR": folder},  # what a crash leaves behind then goes too
                )
                if done.returncode == 1:
                    raise CompileError(done.stderr.strip())
                if done.returncode:
                    raise CompileError(
                        f"{self.name} crashed with status {done.returncode}\n{done.stderr}".strip()
                    )
                return output.read_bytes()
        except (OSError, subprocess.TimeoutExpired) as error:
            raise CompileError(f"{self.name} could not be run: {error}") from error


class HipRtc(_InWorker):
    name = "hiprtc"
    libraries = (rocm_libraries.HIPRTC, rocm_libraries.HIP)  # some builds have it inside the runtime


class Comgr(_InWorker):
    name = "comgr"
    libraries = (rocm_libraries.COMGR,)


def python_command() -> list[str]:
    """Starts a child interpreter. If a stack's own loader started this one, the child needs it too."""
    with contextlib.suppress(OSError):
        words = os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")[:-1]
        if words and Path(words[0]).name.startswith("ld-"):
            return [*words[: len(words) - len(sys.orig_argv)], sys.executable]
    return [sys.executable]
