"""Whether host code will choose for the chip that the device code was built for, and what makes it.

Libraries choose block sizes and even kernels twice: by a macro when the device code is compiled, and by the
chip's name when the host launches it. So a file with a donor's code must know the GPU by the donor's name.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from anygfx.binary.host import HostFile
from anygfx.enable.port.naming import ASKING, chips_named, launches_kernels, loads_stored_code
from anygfx.enable.port.parts import Bundles, CodeObjectFile, NameAsker
from anygfx.enable.port.verdicts import Agreement, FileVerdict, Verdict
from anygfx.targets import TARGETS
from anygfx.targets.ids import chips

# C++ functions and their static variables, outside the standard library
_LIBRARY_CODE = re.compile(r"_ZZ?NK?(?!9__gnu_cxx)\d")


def with_agreement(files: Sequence[FileVerdict], gpu: str) -> list[FileVerdict]:
    """The verdicts on one program's files, each with its agreement and the alias that a port must write."""
    usable = [file for file in files if file.verdict is not Verdict.UNSUPPORTED and not file.optional]
    with_code = [file for file in usable if file.origins]
    asking = [file for file in with_code if file.part.needs_origins_name]
    # A file with no kernels of its own asks on behalf of those that it works with.
    served = {
        helper: [file for file in with_code if _serves(helper, file)]
        for helper in usable
        if isinstance(helper.part, NameAsker)
    }
    decided = {helper: _of_helper(helper, users, gpu) for helper, users in served.items()}
    for file in (file for file in usable if file.targets):
        helpers = [helper for helper, users in served.items() if file in users]
        alone = (
            _of_host(file, gpu) if file.part.host else _of_stored_code(file, map(decided.get, helpers), gpu)
        )
        conflicts = _conflicts(file, {helper: served[helper] for helper in helpers}, asking, gpu)
        decided[file] = functools.reduce(_disagreeing, conflicts, alone)
    return [decided.get(file, file) for file in files]


def _of_host(file: FileVerdict, gpu: str) -> FileVerdict:
    if not file.part.asks_for_name:
        return _found(file, Agreement.NEVER_ASKS, "its host code never asks for the chip's name", gpu)
    if not file.part.needs_origins_name:
        reason = (
            "rocBLAS finds its GEMM kernels by the real name, and chooses its others by the chip's family"
        )
        return _found(file, Agreement.AGREES, reason, gpu)
    if _expects_fallback(file, gpu):
        return _found(file, Agreement.AGREES, "its host code's list of chips allows for that", gpu)
    return _hearing(file, file.origin or gpu, gpu)


def _of_stored_code(file: FileVerdict, loaders: Iterable[FileVerdict | None], gpu: str) -> FileVerdict:
    if not (_is_stored_code(file) and _donors(file, gpu)):
        return file
    if agreement := next((loader.agreement for loader in loaders if loader and loader.agreement), None):
        return replace(file, agreement=agreement)
    return _found(
        file, Agreement.UNSEEN, "no program among the paths loads it and asks for the chip's name", gpu
    )


def _of_helper(helper: FileVerdict, users: Sequence[FileVerdict], gpu: str) -> FileVerdict:
    origins = {file.origin or gpu for file in users}
    if len(origins) != 1:
        return helper
    if ported := [file for file in users if _donors(file, gpu)]:
        helper = helper.saying(f"it has no kernels, and works with those of {ported[0].path}")
    helper = _hearing(helper, origins.pop(), gpu)
    return replace(helper, exposed=bool(helper.alias and ported) and all(file.ported_from for file in ported))


def _conflicts(
    file: FileVerdict,
    helpers: Mapping[FileVerdict, Sequence[FileVerdict]],
    asking: Sequence[FileVerdict],
    gpu: str,
) -> Iterator[str]:
    """Why no one name would suit all the host code that launches this file's kernels."""
    if not _donors(file, gpu):
        return
    for helper, users in helpers.items():
        if len(origins := {user.origin for user in users}) > 1:
            yield f"{helper.path} asks for the chip's name, and serves code for {chips(origins)}"
    if not file.part.needs_origins_name:
        return
    if len(file.origins) > 1:
        yield f"its kernels come from {chips(file.origins)}, and its host code can take one name"
    for other in asking:
        if other.origin != file.origin and _share_inline_code(file, other):
            yield (
                f"it shares inline functions with {other.path}, whose code is for {other.origin}, so one may "
                f"choose for the other. Port both with --donor {file.origin}"
            )


def _expects_fallback(file: FileVerdict, gpu: str) -> bool:
    """Debian, whose HIP takes a relative's code unasked, patches its libraries' lists of chips to match."""
    if file.proofs or file.ported_from or file.evidence.heard or not file.runtime:
        return False
    fallback = file.runtime.fallback(TARGETS[gpu])
    named = chips_named(_host(file)) if set(file.origins) == {fallback} else set()
    return gpu in named or (bool(named) and fallback not in named)


def _serves(helper: FileVerdict, file: FileVerdict) -> bool:
    host = _host(helper)
    if _is_stored_code(file):
        return loads_stored_code(host)
    if file.part.host is None or file.part.is_rocblas or launches_kernels(host):
        return False
    return _links(helper, file) if host.is_program else _links(file, helper)


def _hearing(file: FileVerdict, name: str, gpu: str) -> FileVerdict:
    """The verdict on a file whose host code must know the GPU by this name."""
    present = file.evidence.heard or gpu
    if present == name:
        file = _found(
            file, Agreement.AGREES, f"its host code knows {gpu} as {name}, as its device code does", gpu
        )
        return _at_best(file, Verdict.NATIVE) if name != gpu else file
    # With no device code to add, the program starts today.
    exposed = (file.verdict is Verdict.NATIVE or file.ported_from is not None) and not file.proofs
    fault = f"its host code chooses for {present} and its device code is for {name}"
    fault += ", which can give wrong results with no error"
    if obstacle := _host(file).shim_obstacle(ASKING) or file.part.cannot_rewrite:
        return _disagreeing(replace(file, exposed=exposed), f"{fault}, and {obstacle}")
    reasons = (f"exposed: {fault}", *file.reasons) if exposed else file.reasons
    file = replace(file, agreement=Agreement.AGREES_ONCE_PORTED, alias=name, exposed=exposed, reasons=reasons)
    reason = f"its host code asks for the chip's name, and a port makes it hear {name}"
    return _at_best(file.saying(reason), Verdict.PORTABLE)


def _found(file: FileVerdict, agreement: Agreement, reason: str, gpu: str) -> FileVerdict:
    """The reason matters only where some code is another chip's."""
    return replace(file.saying(reason) if _donors(file, gpu) else file, agreement=agreement)


def _disagreeing(file: FileVerdict, reason: str) -> FileVerdict:
    return replace(file.saying(reason), agreement=Agreement.DISAGREES, verdict=Verdict.PARTIAL)


def _at_best(file: FileVerdict, verdict: Verdict) -> FileVerdict:
    return replace(file, verdict=verdict) if verdict.rank > file.verdict.rank else file


def _donors(file: FileVerdict, gpu: str) -> set[str]:
    return set(file.origins) - {gpu}


def _is_stored_code(file: FileVerdict) -> bool:
    return isinstance(file.part, Bundles | CodeObjectFile) and file.part.host is None


def _links(user: FileVerdict, library: FileVerdict) -> bool:
    names = {library.part.path.name.lower(), (_host(library).soname or "").lower()}
    return any(name.lower() in names for name in _host(user).needed)


def _share_inline_code(one: FileVerdict, other: FileVerdict) -> bool:
    """The loader keeps one copy of each, with the name that the first to ask was given."""
    if _host(one).is_windows or not (_links(one, other) or _links(other, one)):
        return False
    return any(map(_LIBRARY_CODE.match, _host(one).exports & _host(other).exports))


def _host(file: FileVerdict) -> HostFile:
    assert file.part.host is not None
    return file.part.host
