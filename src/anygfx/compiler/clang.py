"""The bundled clang, for AMD targets."""

from collections.abc import Sequence

from anygfx.compiler.amd import AmdCompiler
from anygfx.compiler.tools import workspace
from anygfx.compiler.zig import run_zig, zig_version


class Clang(AmdCompiler):
    name = "clang"

    @property
    def version(self) -> str:
        return zig_version()

    def _compile(self, unit: str) -> bytes:
        return link([self._relocatable(unit)])

    def _relocatable(self, unit: str) -> bytes:
        with workspace() as folder:
            # Plain -c would look for an lld executable, which zig does not ship as a file.
            run_zig(
                *("clang", "-x", "hip", "--cuda-device-only", "--no-gpu-bundle-output"),
                *("-nogpuinc", "-nogpulib", "-nostdinc", *self.options),
                *("-S", "-Xclang", "-emit-obj", "-", "-o", str(folder / "kernel.o")),
                source=unit,
            )
            return (folder / "kernel.o").read_bytes()


class UnlinkedClang(Clang):
    """Builds relocatable objects, for kernels that `link` will put in one code object."""

    name = "clang, unlinked"
    suffix = ".o"

    def _compile(self, unit: str) -> bytes:
        return self._relocatable(unit)


def link(relocatables: Sequence[bytes]) -> bytes:
    with workspace() as folder:
        paths = [folder / f"{number}.o" for number in range(len(relocatables))]
        for path, content in zip(paths, relocatables, strict=True):
            path.write_bytes(content)
        # Each object defines the same marker, __hip_cuid_.
        options = ("-shared", "--no-undefined", "--allow-multiple-definition")
        run_zig("ld.lld", *options, *map(str, paths), "-o", str(folder / "kernel.co"))
        return (folder / "kernel.co").read_bytes()
