"""Builds a library's files, and puts them where rocBLAS's build expects them."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, partial
from pathlib import Path

import msgpack

from anygfx._support.errors import AnygfxWarning, Error, KernelFault
from anygfx._support.files import created, naming, open_regular, scratch_folder
from anygfx.binary.code_object import CodeObject
from anygfx.compiler.clang import UnlinkedClang, link
from anygfx.compute.kernels import kernel_source
from anygfx.compute.runtime.backend import Chip
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.opening import device
from anygfx.enable.tensile.contents import Contents
from anygfx.enable.tensile.index import Index
from anygfx.enable.tensile.kernels import Kernel
from anygfx.enable.tensile.problem_types import ProblemType
from anygfx.enable.tensile.releases import Release
from anygfx.enable.tensile.trial import mistake_of
from anygfx.targets import Target

MANIFEST = "TensileManifest.txt"
_SOURCE = "tensile_gemm.hip"


class Form(Enum):
    """The names of the master file, in the order in which rocBLAS looks for them."""

    LAZY = "TensileLibrary_lazy_{}.dat"
    SEPARATE = "TensileLibrary_{}.dat"
    SINGLE = "TensileLibrary.dat"


def chip_of(target: Target) -> Chip:
    return Chip(target.wave_sizes[0], target.compute_units, target.lds_bytes, target)


@dataclass(frozen=True)
class Library:
    target: Target
    contents: Contents
    release: Release
    form: Form
    code_object_version: int
    label: str  # the chip in the files' names, by which rocBLAS finds them

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for table in self.contents.tables.values() for kernel in table.kernels]

    def _prefix(self, kind: ProblemType) -> str:
        return f"TensileLibrary_{kind.shard}_{self.label}"

    def _shards(self) -> dict[str, list[ProblemType]]:
        by_name = sorted(self.contents.tables, key=self._prefix) if self.form is Form.LAZY else []
        return {prefix: list(kinds) for prefix, kinds in itertools.groupby(by_name, self._prefix)}

    def code_files(self) -> dict[str, list[Kernel]]:
        """A lazy rocBLAS opens Kernels.so for Tensile's helpers, which ours don't need."""
        files = {
            f"{prefix}.hsaco": [kernel for kind in kinds for kernel in self.contents.tables[kind].kernels]
            for prefix, kinds in self._shards().items()
        }
        return files | {f"Kernels.so-000-{self.label}.hsaco": [] if self.form is Form.LAZY else self.kernels}

    @cached_property
    def index_files(self) -> dict[str, bytes]:
        """The master file comes last, so that it is installed after the shards that it names."""
        index = Index(self.contents.tables, self.release)
        documents = {f"{prefix}.dat": index.shard(kinds) for prefix, kinds in self._shards().items()}
        documents[self.form.value.format(self.label)] = (
            index.master(self._prefix) if self.form is Form.LAZY else index.whole()
        )
        return {name: msgpack.packb(document) for name, document in documents.items()}

    def built_code(self, pool: Executor, step: Callable[[str], None]) -> Iterator[tuple[str, bytes]]:
        """Compiles, links and checks each file. `step` is called for each kernel."""
        chip = chip_of(self.target)
        compiler = UnlinkedClang(self.target, chip.wave_size, self.code_object_version)
        build = partial(compiler.build, kernel_source(_SOURCE), f"anygfx/{_SOURCE}")
        files = self.code_files()
        jobs = {
            kernel: pool.submit(build, kernel.defines(chip, self.release))
            for kernels in files.values()
            for kernel in kernels
        }
        gpu = device(f"virtual:{self.target}", strict=True, compiler="clang")
        for name, kernels in files.items():
            parts = []
            for kernel in kernels:
                parts.append(jobs[kernel].result())
                step(f"{self.target}: {kernel.problem_type.types}")
            code = link(
                parts or [compiler.build('extern "C" __global__ void anygfx_nothing() {}', "nothing.hip")]
            )
            self._check(gpu, code, kernels)
            yield name, code

    def _check(self, gpu: Device, code: bytes, kernels: list[Kernel]) -> None:
        module = gpu.load(code)
        if spilled := [name for name, info in CodeObject(code).kernels.items() if info.vgpr_spills]:
            warnings.warn(f"these spill registers: {', '.join(spilled)}", AnygfxWarning, 1)
        for kernel in kernels:
            if mistake := mistake_of(kernel, module, self.release):
                raise KernelFault(f"{kernel.name} is wrong, so nothing was written: {mistake}")


def missing_from_manifest(folder: Path) -> list[str]:
    with open_regular(folder / MANIFEST) as file:
        lines = map(os.fsdecode, file.read().splitlines())
    return [line for line in lines if line and not os.path.exists(line)]


def install(folder: Path, files: Mapping[str, bytes], outranked: list[str]) -> list[Path]:
    """Writes every file before it moves any in. Returns the older masters that it moved aside."""
    folder.mkdir(parents=True, exist_ok=True)
    if blocked := [name for name in files if (folder / name).is_dir()]:
        raise Error(f"{folder / blocked[0]} is a folder; expected a file or nothing")
    with scratch_folder(folder) as staging:
        for name, content in files.items():
            with naming(folder / name), created(staging / name) as file:
                file.write(content)
        for name in files:
            (staging / name).replace(folder / name)
    return [
        path.replace(path.with_name(f"{path.name}.replaced"))
        for name in outranked
        if (path := folder / name).exists()
    ]
