"""What the compilers for AMD targets share."""

from anygfx._support.errors import BadValue
from anygfx.compiler.base import Compiler
from anygfx.targets import Target


class AmdCompiler(Compiler):
    suffix = ".co"

    def __init__(self, target: Target, wave: int, code_object_version: int = 5) -> None:
        if wave not in target.wave_sizes:
            sizes = " or ".join(map(str, target.wave_sizes))
            raise BadValue(f"wave must be {sizes} on {target}, not {wave!r}")
        self.target = target
        self.options: tuple[str, ...] = (
            f"--offload-arch={target.name}",
            "-mwavefrontsize64" if wave == 64 else "-mno-wavefrontsize64",
            f"-mcode-object-version={code_object_version}",
            "-std=c++17",
            "-O3",
            "-fuse-cuid=none",  # the same source then gives the same bytes
        )
        self.platform_defines = {
            "ANYGFX_AMD": 1,
            "ANYGFX_GENERATION": int(target.generation),
            "ANYGFX_WAVE_SIZE": wave,
            **{f"ANYGFX_HAS_{feature.name}": 1 for feature in sorted(target.features)},
        }
