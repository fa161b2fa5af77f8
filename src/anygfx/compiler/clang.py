"""The bundled clang, for AMD targets."""

import tempfile
from pathlib import Path

from anygfx.compiler.base import Compiler
from anygfx.compiler.zig import run_zig, zig_version
from anygfx.errors import BadValue, CompileError
from anygfx.targets import Target


class Clang(Compiler):
    name = "clang"
    suffix = ".co"

    def __init__(self, target: Target, wave: int, code_object_version: int = 5) -> None:
        if wave not in target.wave_sizes:
            sizes = " or ".join(map(str, target.wave_sizes))
            raise BadValue(f"wave must be {sizes} on {target}, not {wave!r}")
        self.options = (
            f"--offload-arch={target.name}",
            "-mwavefrontsize64" if wave == 64 else "-mno-wavefrontsize64",
            f"-mcode-object-version={code_object_version}",
            "-std=c++17",
            "-O3",
            "-fuse-cuid=none",  # the same source then gives the same bytes
        )
        self.platform_defines = {
            "ANYGFX_AMD": 1,
            "ANYGFX_WAVE_SIZE": wave,
            **{f"ANYGFX_HAS_{feature.name}": 1 for feature in sorted(target.features)},
        }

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
