"""The bundled clang, for AMD targets."""

import tempfile
from pathlib import Path

from anygfx.compiler.amd import AmdCompiler
from anygfx.compiler.zig import run_zig, zig_version
from anygfx.errors import CompileError


class Clang(AmdCompiler):
    name = "clang"

    @property
    def version(self) -> str:
        return zig_version()

    def _compile(self, unit: str) -> bytes:
        try:
            with tempfile.TemporaryDirectory(prefix="anygfx-") as folder:
                relocatable, linked = Path(folder, "kernel.o"), Path(folder, "kernel.co")
                # Plain -c would look for an lld executable, which zig does not ship as a file.
                run_zig(
                    *("clang", "-x", "hip", "--cuda-device-only", "--no-gpu-bundle-output"),
                    *("-nogpuinc", "-nogpulib", "-nostdinc", *self.options),
                    *("-S", "-Xclang", "-emit-obj", "-", "-o", str(relocatable)),
                    source=unit,
                )
                run_zig("ld.lld", "-shared", "--no-undefined", str(relocatable), "-o", str(linked))
                return linked.read_bytes()
        except OSError as error:
            raise CompileError(f"the compiler needs a writable temporary folder: {error}") from error
