"""Finds the folder from which a rocBLAS library loads its GEMM kernels."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from anygfx._support.files import real
from anygfx.binary.region import Region
from anygfx.enable.knowledge.hip_runtime import matching
from anygfx.enable.port.rocblas import is_index_name

TENSILE_VARIABLE = "ROCBLAS_TENSILE_LIBPATH"

# From the library's folder, in rocBLAS's order: its own build tree first, and an installation last.
_PLACES = ("../../Tensile/library", "library", "../rocblas/library", "rocblas/library")


def tensile_folder_of(library: Path, environment: Mapping[str, str] = os.environ) -> Path | None:
    """None if the library would find no kernels."""
    if named := environment.get(TENSILE_VARIABLE):
        places = [Path(named)]
    else:
        folders = dict.fromkeys((library.parent, real(library).parent))
        places = [place for folder in folders for place in _places_near(folder, library)]
    return next((real(place) for place in places if _has_index(place)), None)


def _places_near(folder: Path, library: Path) -> list[Path]:
    # Debian keeps a folder for each release, and each library holds the name of its own.
    releases = matching(folder, "rocblas/*/library")
    if len(releases) > 1:
        releases = [place for place in releases if _names(library, place.relative_to(folder))]
    return [*releases, *(folder / place for place in _PLACES)]


def _names(library: Path, place: Path) -> bool:
    return next(Region.of(library).find_all(os.fsencode(place.as_posix())), None) is not None


def _has_index(folder: Path) -> bool:
    names = (path.name for pattern in ("Tensile*", "gfx*/Tensile*") for path in matching(folder, pattern))
    return any(map(is_index_name, names))
