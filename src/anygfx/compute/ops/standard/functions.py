"""Declares the package's functions, by namespace."""

import importlib
from types import ModuleType

from anygfx.compute.ops.opinfo import Function, declare
from anygfx.compute.ops.standard import (
    creation,
    fourier,
    indexing,
    linear_algebra,
    manipulation,
    searching,
    statistics,
    views,
)


def _of(module: ModuleType, names: str) -> list[Function]:
    return [getattr(module, name) for name in names.split()]


declare(
    "array_api",
    *_of(creation, "arange empty_like eye full_like linspace meshgrid ones ones_like tril triu zeros_like"),
    *_of(views, "broadcast_arrays broadcast_shapes broadcast_to expand_dims flip matrix_transpose moveaxis"),
    *_of(views, "permute_dims reshape squeeze unstack"),
    *_of(manipulation, "concat repeat roll stack tile"),
    *_of(searching, "isin nonzero searchsorted unique_all unique_counts unique_inverse unique_values"),
    *_of(statistics, "all any clip count_nonzero diff std var"),
    *_of(linear_algebra, "tensordot vecdot"),
    methods=[indexing.selected, indexing.assign_selected],
    cases=f"{__package__}.cases",
)
declare(
    "linalg",
    *_of(linear_algebra, "vector_norm cross diagonal matrix_norm matrix_power outer trace"),
    cases=lambda _: importlib.import_module(f"{__package__}.cases").linalg_cases(),
    suite="array_api",
    namespace="anygfx.linalg",
)
declare(
    "fftn",
    *_of(fourier, "fftn ifftn rfftn irfftn hfft ihfft fftshift ifftshift fftfreq rfftfreq"),
    cases=lambda _: importlib.import_module(f"{__package__}.cases").fourier_cases(),
    suite="array_api",
    namespace="anygfx.fft",
)
