"""What to tune: from one of Tensile's configs, from our short form, or from a program's log."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from anygfx.errors import BadType, BadValue
from anygfx.ops.gemm.problem import INPUT_TYPES, result_types
from anygfx.runtime.dtypes import as_dtype
from anygfx.stack.text import decoded
from anygfx.tensile.problem_types import PACKED_INT8, ProblemType
from anygfx.tensile.yaml_files import MOST_BYTES, read_yaml
from anygfx.tuning.cases.base import Case
from anygfx.tuning.cases.conv import ConvCase
from anygfx.tuning.cases.gemm import GemmCase
from anygfx.tuning.lines import parse_command
from anygfx.tuning.lines.text import commands_in
from anygfx.tuning.search.subjects import ConvSubject, GemmSubject, Subject

_MOST_PROBLEMS = 100_000
_LONGEST_SIDE = 2**31 - 1


@dataclass
class Workload:
    subjects: list[Subject] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)  # and how often each applied

    def add(self, subject: Subject) -> None:
        if subject.flops:
            self.subjects.append(subject)
        else:
            self.notes["an empty problem is skipped"] += 1
        if len(self.subjects) > _MOST_PROBLEMS:
            raise BadValue(f"it has more than {_MOST_PROBLEMS:,} problems")


def read_workload(path: Path) -> Workload:
    workload, is_yaml = Workload(), path.suffix.lower() in (".yaml", ".yml")
    if path.stat().st_size > MOST_BYTES:
        raise BadValue(f"{path} is larger than {MOST_BYTES >> 20} MiB; `sort -u` shortens a log")
    document = read_yaml(path) if is_yaml else None
    try:
        if not is_yaml:
            _add_log(workload, decoded(path.read_bytes()))
        elif isinstance(document, dict) and "BenchmarkProblems" in document:
            _add_tensile_config(workload, document)
        else:
            _add_short_form(workload, document)
    except (BadValue, BadType) as error:
        raise BadValue(f"{path}: {error}") from None
    except (TypeError, ValueError, KeyError, AttributeError, IndexError) as error:
        raise BadValue(f"{path} doesn't have the form of a tuning config: {error!r:.200}") from None
    if not workload.subjects:
        raise BadValue(
            f"{path} has no GEMM or convolution to tune"
            + "".join(f"; {note}" for note in list(workload.notes)[:3])
        )
    workload.subjects = list(
        {subject.key(): subject for subject in reversed(list(dict.fromkeys(workload.subjects)))}.values()
    )[::-1]
    return workload


def _add_log(workload: Workload, text: str) -> None:
    for command in dict.fromkeys(commands_in(text)):
        try:
            cases = parse_command(command).cases
        except BadValue as reason:
            workload.notes[f"a line is skipped: {reason}"] += 1
            continue
        for case in cases:
            _add_case(workload, case)


def _add_case(workload: Workload, case: Case) -> None:
    if isinstance(case, GemmCase):
        result_type = case.dtype if case.result_type is None else case.result_type
        workload.add(
            GemmSubject(
                case.dtype, result_type, case.transposes, case.m, case.n, case.k, math.prod(case.a_batch)
            )
        )
    elif isinstance(case, ConvCase):
        workload.add(ConvSubject(replace(case, solver=None, has_bias=False)))
    else:
        workload.notes[f"a line is skipped: {case.operation} has nothing to tune"] += 1


def _add_short_form(workload: Workload, document: Any) -> None:
    _require_keys(document, "the file", ("gemm", "lines"))
    for group in document.get("gemm") or ():
        _require_keys(group, "an entry of gemm", ("name", "dtype", "result", "transposes", "sizes"))
        dtype = as_dtype("dtype", group.get("dtype", "float32"))
        result_type = as_dtype("result", group.get("result", result_types(dtype)[0]))
        if dtype.name not in INPUT_TYPES or result_type not in result_types(dtype):
            raise BadValue(f"there is no GEMM from {dtype} to {result_type}")
        transposes = str(group.get("transposes", "NN")).upper()
        if len(transposes) != 2 or set(transposes) - set("NTC"):
            raise BadValue(f"transposes is {transposes[:20]!r}; expected two of N, T and C")
        for size in group["sizes"]:
            if not isinstance(size, list) or len(size) not in (3, 4):
                raise BadValue(f"a size is {size!r:.40}; expected [m, n, k] or [m, n, k, batch]")
            m, n, *rest = map(_length, size)
            # A row-major product is the column-major product of the transposes, the other way round.
            workload.add(
                GemmSubject(
                    dtype, result_type, transposes[::-1], n, m, *rest, name=str(group.get("name", ""))
                )
            )
    lines = document.get("lines") or ()
    _add_log(workload, lines if isinstance(lines, str) else "\n".join(lines))


def _require_keys(given: Any, what: str, known: tuple[str, ...]) -> None:
    unknown = [key for key in given if key not in known] if isinstance(given, dict) else [given]
    if unknown:
        raise BadValue(f"{what} has {unknown[0]!r:.40}; expected {', '.join(known)}")


def _length(given: Any) -> int:
    if type(given) is not int or not 0 <= given <= _LONGEST_SIDE:
        raise BadValue(f"a length is {given!r:.40}; expected a whole number from 0 to {_LONGEST_SIDE:,}")
    return given


def _add_tensile_config(workload: Workload, document: dict[str, Any]) -> None:
    name = str((document.get("LibraryLogic") or {}).get("ScheduleName", ""))
    workload.notes[
        "only the config's problem types and sizes are used; anygfx searches its own parameters"
    ] = 1
    for fields, *groups in document["BenchmarkProblems"]:
        is_batched = bool(fields.get("Batched"))
        types, transposes, _ = ProblemType.from_yaml(fields | {"Batched": True, "UseBeta": True})
        if types.inputs == PACKED_INT8:
            raise BadValue("packed int8 can't be tuned")
        finals = (each for group in groups for each in group.get("BenchmarkFinalParameters") or ())
        for entry in (entry for each in finals for entry in each.get("ProblemSizes") or ()):
            for size in _sizes(entry, 3 + is_batched):
                m, n, *batch, k = size
                workload.add(
                    GemmSubject(
                        types.inputs.dtype, types.outputs.dtype, transposes, m, n, k, *batch, name=name
                    )
                )


def _sizes(entry: dict[str, Any], rank: int) -> Iterator[list[int]]:
    """Leading dimensions may follow the sizes. They don't change the choice."""
    if "Exact" in entry:
        exact = entry["Exact"]["sizes"] if isinstance(entry["Exact"], dict) else entry["Exact"]
        yield [_length(exact[axis]) for axis in range(rank)]
    elif "Range" in entry:
        # A bare number, or nothing, repeats the length along another axis.
        axes = [*entry["Range"], *[0] * rank][:rank]
        lengths = {
            axis: _steps(*map(_length, given)) for axis, given in enumerate(axes) if isinstance(given, list)
        }
        if math.prod(map(len, lengths.values())) > _MOST_PROBLEMS:
            raise BadValue(f"the range {entry['Range']!r:.100} has more than {_MOST_PROBLEMS:,} problems")
        for choice in itertools.product(*lengths.values()):
            chosen = dict(zip(lengths, choice, strict=True))
            yield [chosen[axis if axis in chosen else given] for axis, given in enumerate(axes)]
    elif "MinStride" not in entry:
        raise BadValue(f"a problem size is {entry!r:.60}; expected Exact or Range")


def _steps(first: int, *rest: int) -> list[int]:
    """[first], [first, last], [first, step, last], or [first, step, growth of the step, last]."""
    step, growth, last = {0: (1, 0, first), 1: (first, 0, *rest), 2: (*rest[:1], 0, *rest[1:])}.get(
        len(rest), rest
    )
    lengths: list[int] = []
    while first <= last and len(lengths) <= _MOST_PROBLEMS:
        lengths.append(first)
        first, step = first + step, step + growth
    return lengths
