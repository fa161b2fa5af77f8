"""The bundled clang, for AMD targets."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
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
        return link([self._relocatable(unit)])

    def _relocatable(self, unit: str) -> bytes:
        with _scratch() as folder:
            # Plain -c would look for an lld executable, which zig does not ship as a file.
            run_zig(
                *("clang", "-x", "hip", "--cuda-device-only", "--no-gpu-bundle-output"),
                *("-nogpuinc", "-nogpulib", "-nostdinc", *self.options),
                *("-S", "-Xclang", "-emit-obj", "-", "-o", str(folder / "kernel.o")),
                source=unit,
            )
            return (folder / "kernel.o").read_bytes()


class UnlinkedClang(Clang):
    """For kernels that `link` will put in one code object."""

    name = "clang, unlinked"
    suffix = ".o"

    def _compile(self, unit: str) -> bytes:
        return self._relocatable(unit)


def link(relocatables: Sequence[bytes]) -> bytes:
    with _scratch() as folder:
        paths = [folder / f"{number}.o" for number in range(len(relocatables))]
        for path, content in zip(paths, relocatables, strict=True):
            path.write_bytes(content)
        # Each object defines the same marker, __hip_cuid_.
        options = ("-shared", "--no-undefined", "--allow-multiple-definition")
        run_zig("ld.lld", *options, *map(str, paths), "-o", str(folder / "kernel.co"))
        return (folder / "kernel.co").read_bytes()


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="anygfx-") as folder:
            yield Path(folder)
    except OSError as error:
        raise CompileError(f"the compiler needs a writable temporary folder: {error}") from error
