"""`MIOpenDriver` lines: its operations, and those for batch norm and reductions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from anygfx._support.errors import BadValue
from anygfx.compute.ops.batch_norm.cases import BatchNormCase
from anygfx.compute.ops.reduce.cases import ReduceCase
from anygfx.compute.runtime.dtypes import as_dtype, widened
from anygfx.compute.runtime.layout import Shape
from anygfx.compute.verify.lines.finding import MIOPEN_DRIVER
from anygfx.compute.verify.lines.flags import Flags
from anygfx.compute.verify.lines.line import Line
from anygfx.compute.verify.lines.miopen_conv import CONV_FLAGS, CONV_TYPES, IS_CHANNELS_LAST, conv_line

_COMMON_FLAGS = "alpha/A beta/B iter/i verify/V time/t wall/w"
_BATCH_NORM_FLAGS = (
    f"{_COMMON_FLAGS} forw/F back/b batchsize/n in_channels/c in_d/D in_h/H in_w/W layout/L "
    "mode/m save/s run/r printconv/P"
)
_REDUCE_FLAGS = (
    f"{_COMMON_FLAGS} DimLengths/D DimsToReduce/R ReduceOp/O CompType/C NanPropagation/N IndicesUsed/I "
    "dump_output/o in_data/d"
)
_EPSILON = 1e-3  # the driver has no flag for it
# By MIOpen's numbers for them.
_REDUCTIONS = dict(
    zip("01234567", ("add", "mul", "min", "max", "amax", "avg", "norm1", "norm2"), strict=True)
)
_COMPUTE_TYPES = {"0": "float16", "1": "float32", "6": "float64"}

Direction = Literal["training", "inference", "backward"]


def miopen_line(program: str, words: Sequence[str]) -> Line:
    operation = words[0].lower()
    if operation not in _OPERATIONS:
        raise BadValue(
            f"anygfx has no {words[0][:40]!r}; of {MIOPEN_DRIVER} it runs {', '.join(_OPERATIONS)}"
        )
    known, understand = _OPERATIONS[operation]
    flags = Flags.parse(f"{MIOPEN_DRIVER} {operation}", words[1:], known)
    if (whole := program + "".join(words)).islower() or whole.isupper():
        for word in words:
            if len(word) == 2 and word[0] == "-" and word[1].swapcase() in flags.letters.values():
                raise BadValue(
                    f"the line is all in one letter case, but {word} and {word.swapcase()} differ. "
                    f"If {word} is right, write the program's name as {MIOPEN_DRIVER}"
                )
    return understand(flags)


def _batch_norm(data: str, parameters: str | None, flags: Flags) -> Line:
    for name, only in (("alpha", 1), ("beta", 0)):
        if flags.real(name, only) != only:
            raise flags.refusal(name, f"{only}, as MIOpen's batch norm does")
    lengths = {"batchsize": 32, "in_channels": 3, "in_d": 0, "in_h": 32, "in_w": 32}
    lengths = {name: flags.integer(name, length, least=min(length, 1)) for name, length in lengths.items()}
    lengths = {name: length for name, length in lengths.items() if length}  # depth 0 means none
    forward: dict[str, Direction | None] = {"0": None, "1": "training", "2": "inference"}
    direction = flags.choice("forw", forward, None)
    has_both = direction and flags.switch("back")
    notes = ["with both -F and -b the driver runs only the forward pass"] if has_both else []
    direction = direction or ("backward" if flags.switch("back") else "training")
    # MIOpen's logger swaps these two, so a backward pass takes either to mean saved statistics.
    saves, runs = flags.switch("save"), flags.switch("run")
    case = BatchNormCase(
        tuple(lengths.values()),
        as_dtype("data", data),
        direction,
        flags.choice("mode", {"0": "per_activation", "1": "spatial"}, "per_activation"),
        flags.choice("layout", IS_CHANNELS_LAST, False),
        saves=saves or (runs and direction == "backward"),
        runs=runs,
        parameter_type=None if parameters is None else as_dtype("parameters", parameters),
        epsilon=_EPSILON,
    )

    def resized(new: Shape) -> Line:
        return _batch_norm(data, parameters, flags.changed(dict(zip(lengths, new, strict=True))))

    return Line(flags, (case,), flags.integer("iter", 1), tuple(notes), case.shape, resized)


def _reduce(data: str, flags: Flags) -> Line:
    shape = flags.integers("DimLengths", (100, 60, 16, 240), least=1)
    axes = flags.integers("DimsToReduce", (0, 2))
    if max(axes) >= len(shape):
        raise BadValue(f"-R is {','.join(map(str, axes))}, but -D gives only axes 0 to {len(shape) - 1}")
    op, dtype = flags.choice("ReduceOp", _REDUCTIONS, "add"), as_dtype("data", data)
    compute = flags.choice("CompType", _COMPUTE_TYPES, widened(dtype).name)
    case = ReduceCase(
        op,
        shape,
        tuple(sorted(set(axes))),
        dtype,
        indices=flags.switch("IndicesUsed") and op in ("min", "max", "amax"),
        propagate_nan=flags.switch("NanPropagation"),
        alpha=flags.real("alpha", 1),
        beta=flags.real("beta", 0),
    )
    notes = [f"the work is done in {widened(dtype)}, not {compute}"] if compute != widened(dtype).name else []
    notes += ["the data is random; -d is not read"] if "in_data" in flags else []

    def resized(new: Shape) -> Line:
        return _reduce(data, flags.changed({"DimLengths": ",".join(map(str, new))}))

    return Line(flags, (case,), flags.integer("iter", 1), tuple(notes), shape, resized)


_OPERATIONS: dict[str, tuple[str, Callable[[Flags], Line]]] = {
    **{name: (CONV_FLAGS, partial(conv_line, data)) for name, data in CONV_TYPES.items()},
    "bnorm": (_BATCH_NORM_FLAGS, partial(_batch_norm, "float32", None)),
    "bnormfp16": (_BATCH_NORM_FLAGS, partial(_batch_norm, "float16", "float16")),
    "bnormfp16fp32": (_BATCH_NORM_FLAGS, partial(_batch_norm, "float16", None)),
    "bnormbfp16": (_BATCH_NORM_FLAGS, partial(_batch_norm, "bfloat16", "bfloat16")),
    "bnormbfp16fp32": (_BATCH_NORM_FLAGS, partial(_batch_norm, "bfloat16", None)),
    "reduce": (_REDUCE_FLAGS, partial(_reduce, "float32")),
    "reducefp16": (_REDUCE_FLAGS, partial(_reduce, "float16")),
    "reducefp64": (_REDUCE_FLAGS, partial(_reduce, "float64")),
}
