"""Whether host code will choose for the chip that the device code was built for, and what makes it.

Libraries choose block sizes and even kernels twice: by a macro when the device code is compiled, and by the
chip's name when the host launches it. So a file with a donor's code must know the GPU by the donor's name.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from anygfx.binary.host import HostFile
from anygfx.enable.port.naming import ASKING, chips_named, is_rocblas, launches_kernels, loads_stored_code
from anygfx.enable.port.parts import Bundles, CodeObjectFile, NameAsker
from anygfx.enable.port.verdicts import Agreement, Judgement, Verdict
from anygfx.targets import TARGETS
from anygfx.targets.ids import chips

# C++ functions and their static variables, outside the standard library
_LIBRARY_CODE = re.compile(r"_ZZ?NK?(?!9__gnu_cxx)\d")


def settle_agreement(judgements: Sequence[Judgement], gpu: str) -> None:
    """Gives each file of one program its agreement, and the alias that a port must write."""
    usable = [file for file in judgements if file.verdict is not Verdict.UNSUPPORTED and not file.optional]
    with_code = [file for file in usable if file.origins]
    for file in usable:
        if isinstance(file.part, NameAsker):
            _settle_helper(file, with_code, gpu)
    for file in usable:
        if file.part.host and file.targets:
            _settle(file, gpu)
        elif _is_stored_code(file) and _donors(file, gpu) and file.agreement is None:
            file.agreement = Agreement.UNSEEN
            file.reasons.append("no program among the paths loads it and asks for the chip's name")
    asking = [file for file in with_code if file.part.needs_origins_name]
    for one, other in itertools.permutations(asking, 2):
        if _donors(one, gpu) and one.origin != other.origin and _share_inline_code(one, other):
            _disagree(
                one,
                f"it shares inline functions with {other.path}, whose code is for {other.origin}, so one may "
                f"choose for the other. Port both with --donor {one.origin}",
            )


def _settle(file: Judgement, gpu: str) -> None:
    if file.agreement is Agreement.DISAGREES and not file.part.needs_origins_name:
        return
    if not file.part.asks_for_name:
        _record(file, Agreement.NEVER_ASKS, "its host code never asks for the chip's name", gpu)
    elif is_rocblas(file.part.path, file.part.host):
        reason = (
            "rocBLAS finds its GEMM kernels by the real name, and chooses its others by the chip's family"
        )
        _record(file, Agreement.AGREES, reason, gpu)
    elif _expects_fallback(file, gpu):
        _record(file, Agreement.AGREES, "its host code's list of chips allows for that", gpu)
    else:
        _give_name(file, file.origin or gpu, gpu)
        if len(file.origins) > 1:
            _disagree(
                file, f"its kernels come from {chips(file.origins)}, and its host code can take one name"
            )


def _expects_fallback(file: Judgement, gpu: str) -> bool:
    """Debian, whose HIP takes a relative's code unasked, patches its libraries' lists of chips to match."""
    if file.proofs or file.ported_from or file.heard or not file.runtime:
        return False
    fallback = file.runtime.fallback(TARGETS[gpu])
    named = chips_named(_host(file)) if set(file.origins) == {fallback} else set()
    return gpu in named or (bool(named) and fallback not in named)


def _settle_helper(helper: Judgement, with_code: Sequence[Judgement], gpu: str) -> None:
    """A file with no kernels of its own asks on behalf of those that it works with."""
    served = [file for file in with_code if _serves(helper, file)]
    origins = {file.origin or gpu for file in served}
    ported = [file for file in served if _donors(file, gpu)]
    if len(origins) == 1:
        _give_name(helper, origins.pop(), gpu)
        if ported:
            helper.reasons.insert(0, f"it has no kernels, and works with those of {ported[0].path}")
        for file in filter(_is_stored_code, ported):
            file.agreement = file.agreement or helper.agreement
        helper.exposed = bool(helper.alias and ported) and all(file.ported_from for file in ported)
    else:
        for file in ported:
            _disagree(file, f"{helper.path} asks for the chip's name, and serves code for {chips(origins)}")


def _serves(helper: Judgement, file: Judgement) -> bool:
    host = _host(helper)
    if _is_stored_code(file):
        return loads_stored_code(host)
    if file.part.host is None or is_rocblas(file.part.path, file.part.host) or launches_kernels(host):
        return False
    return _links(helper, file) if host.is_program else _links(file, helper)


def _give_name(file: Judgement, name: str, gpu: str) -> None:
    present = file.heard or gpu
    if present == name:
        _record(file, Agreement.AGREES, f"its host code knows {gpu} as {name}, as its device code does", gpu)
        if name != gpu and file.verdict is Verdict.NO_GPU_CODE:
            file.verdict = Verdict.NATIVE
        return
    # With no device code to add, the program starts today.
    has_code = file.verdict is Verdict.NATIVE or file.ported_from is not None
    file.exposed = has_code and not file.proofs
    fault = f"its host code chooses for {present} and its device code is for {name}"
    if obstacle := _host(file).shim_obstacle(ASKING) or file.part.cannot_rewrite:
        _disagree(file, f"{fault}, which can give wrong results with no error, and {obstacle}")
        return
    file.alias = name
    file.agreement = file.agreement or Agreement.AGREES_ONCE_PORTED
    file.verdict = max(file.verdict, Verdict.PORTABLE, key=lambda verdict: verdict.rank)
    if file.exposed:
        file.reasons.insert(0, f"exposed: {fault}, which can give wrong results with no error")
    file.reasons.append(f"its host code asks for the chip's name, and a port makes it hear {name}")


def _record(file: Judgement, agreement: Agreement, reason: str, gpu: str) -> None:
    file.agreement = file.agreement or agreement
    if _donors(file, gpu):
        file.reasons.append(reason)


def _disagree(file: Judgement, reason: str) -> None:
    file.agreement, file.verdict = Agreement.DISAGREES, Verdict.PARTIAL
    file.reasons.append(reason)


def _donors(file: Judgement, gpu: str) -> set[str]:
    return set(file.origins) - {gpu}


def _is_stored_code(file: Judgement) -> bool:
    return isinstance(file.part, Bundles | CodeObjectFile) and file.part.host is None


def _links(user: Judgement, library: Judgement) -> bool:
    names = {library.part.path.name.lower(), (_host(library).soname or "").lower()}
    return any(name.lower() in names for name in _host(user).needed)


def _share_inline_code(one: Judgement, other: Judgement) -> bool:
    """The loader keeps one copy of each, with the name that the first to ask was given."""
    if _host(one).is_windows or not (_links(one, other) or _links(other, one)):
        return False
    return any(map(_LIBRARY_CODE.match, _host(one).exports & _host(other).exports))


def _host(file: Judgement) -> HostFile:
    assert file.part.host is not None
    return file.part.host
