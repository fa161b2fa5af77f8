"""What the runs of a trial show about a port. See "Trials" in docs/reference.md for the rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from anygfx._support.wording import counted
from anygfx.enable.port.trial.differences import Comparison, Difference, fault_of
from anygfx.prove.driver import Run

# These faults are the virtual GPU's own shortcomings, or its host's.
_LIMITS = ("unmodelled_instruction", "out_of_memory", "driver_error")
_SLOWER_IS_A_HANG = 3  # times as long as on the donor

Binding = Callable[[set[str]], set[str]]
"""Picks the kernels that the host must launch just as on the donor."""


class TrialResult(StrEnum):
    SAME = "same"
    DIFFERS = "differs"
    UNREPEATABLE = "unrepeatable"
    ORIGINAL_FAILS = "original_fails"
    UNPROVED = "unproved"


@dataclass
class TrialVerdict:
    result: TrialResult
    reason: str
    differences: list[Difference] = field(default_factory=list)
    """The earliest of each kind, in order. For an unrepeatable program, they are between the donor's runs."""
    notes: list[str] = field(default_factory=list)

    @property
    def first_kernel(self) -> str | None:
        return next((difference.kernel for difference in self.differences if difference.kernel), None)


def unfit_original(run: Run) -> TrialVerdict | None:
    """Why no port can be tried against this run on the donor."""
    if limited := _beyond_the_virtual_gpu(run, is_hang=False):
        return limited
    if run.status:
        faults = [fault_of(run, f"on {run.target}")] if run.faults else []
        reason = f"The original fails on {run.target} ({run.summary}), so it shows nothing about the port."
        return TrialVerdict(TrialResult.ORIGINAL_FAILS, reason, faults)
    if not run.trace.launches:
        what = "launched no kernel" if run.opened_gpu else "never opened the GPU"
        return TrialVerdict(TrialResult.UNPROVED, f"The command {what} on {run.target}.")
    return None


def verdict_on(originals: Sequence[Run], port: Run, binding: Binding) -> TrialVerdict:
    """`originals` are two or more runs on the donor, of which the first is fit."""
    first = originals[0]
    is_hang = port.seconds > _SLOWER_IS_A_HANG * max(run.seconds for run in originals)
    for run in (*originals, port):
        if limited := _beyond_the_virtual_gpu(run, is_hang and run is port):
            return limited
    ported = Comparison(first, port, (f"on {first.target}", f"on {port.target}"))
    repeats = [Comparison(first, run, ("in one run", "in another")) for run in originals[1:]]
    varying = {position for repeat in repeats for position in repeat.outputs.expected}
    outputs = [position for position in ported.outputs.expected if position not in varying]
    symbols = ported.unmatched_symbols()
    bound = ported.launch_difference(binding(symbols)) if symbols else None
    launch = bound or ported.launch_difference(symbols)
    differences = _differences(ported, launch, outputs)
    if unsteady := [repeat for repeat in repeats if _is_unsteady(repeat)]:
        return _verdict_despite_variation(unsteady, ported, bound, differences)

    if launch and not bound:
        return _verdict_despite_other_kernels(ported, launch, outputs, differences)
    if bound or ported.results or ported.ending_difference() or _is_never_fetched(first, outputs):
        return _differing(ported, differences, [])
    notes = []
    if outputs:
        notes.append("Some kernels stored other values, but these changed no result.")
    if varying:
        notes.append(f"What some kernels store varies on {first.target} too, and changed no result.")
    count, results = len(first.trace.launches), len(first.trace.results)
    reason = (
        f"The exit status, {count:,} kernel {'launch' if count == 1 else 'launches'} and "
        f"{counted(results, 'result') if results else 'all that was stored'} are as on {first.target}."
    )
    return TrialVerdict(TrialResult.SAME, reason, differences, notes)


def _verdict_despite_other_kernels(
    ported: Comparison, launch: Difference, outputs: list[int], differences: list[Difference]
) -> TrialVerdict:
    """Where code is free to choose by the real GPU, the results decide, and they may be rounded otherwise."""
    original, result = ported.expected, ported.result_difference()
    notes = ["The launches that differ are of code that may choose by the real GPU, as rocBLAS does."]
    follows_launch = result and (result.launch or 0) >= (launch.launch or 0)
    rounding = ported.rounding() if follows_launch else None
    if ported.ending_difference() or (result and not rounding):
        return _differing(ported, differences, notes)
    unjudged = [*ported.launches.expected, *outputs]
    if _is_never_judged(original, unjudged) or _is_never_judged(ported.actual, ported.launches.actual):
        reason = "The port launched other kernels, and the command fetched no result by which to judge them."
        return TrialVerdict(TrialResult.UNPROVED, reason, differences, notes)
    reason = (
        f"The exit status and {counted(len(original.trace.results), 'result')} are as on {original.target}"
    )
    if rounding:
        reason += f", but for rounding: as {rounding.type_name}, the largest error is {rounding.error:.1e}"
    return TrialVerdict(TrialResult.SAME, f"{reason}.", differences, notes)


def _beyond_the_virtual_gpu(run: Run, is_hang: bool) -> TrialVerdict | None:
    kind = run.faults[0].kind if run.faults else None
    if kind in _LIMITS:
        reason = f"The virtual {run.target} can't run this command, which is no fault of the port."
    elif kind == "timeout" and not is_hang:
        reason = f"The run on {run.target} didn't end in time. Give a shorter command, or a longer --timeout."
    else:
        return None
    return TrialVerdict(TrialResult.UNPROVED, reason, [fault_of(run, f"on {run.target}")])


def _differences(comparison: Comparison, launch: Difference | None, outputs: list[int]) -> list[Difference]:
    output = comparison.output_difference(outputs[0]) if outputs else None
    ending = comparison.ending_difference()
    result = comparison.result_difference()
    if ending and ending.launch:  # what is missing after a fault goes without saying
        launch = launch if launch and (launch.launch or 0) <= ending.launch else None
        result = result if result and (result.launch or 0) < ending.launch else None
    found = filter(None, (launch, output, result, ending))
    return sorted(found, key=lambda difference: difference.launch or float("inf"))


def _launches_before_last_result(run: Run) -> int:
    return max((result.launches_before for result in run.trace.results), default=0)


def _is_never_fetched(run: Run, positions: Sequence[int]) -> bool:
    """Whether any of these launches comes after the last result, which then can't vouch for it."""
    return max(positions, default=-1) >= _launches_before_last_result(run)


def _is_never_judged(run: Run, positions: Sequence[int]) -> bool:
    """A benchmark checks one launch, and then times others like it."""
    launches = run.trace.launches
    judged = {launch.shape for launch in launches[: _launches_before_last_result(run)]}
    return any(launches[position].shape not in judged for position in positions)


def _is_unsteady(repeat: Comparison) -> bool:
    is_open = _is_never_fetched(repeat.expected, repeat.outputs.expected)
    return bool(repeat.launches or repeat.results or repeat.ending_difference() or is_open)


def _differing(ported: Comparison, differences: list[Difference], notes: list[str]) -> TrialVerdict:
    reason = (
        f"The port on {ported.actual.target} doesn't do what the original does on {ported.expected.target}."
    )
    return TrialVerdict(TrialResult.DIFFERS, reason, differences, notes)


def _verdict_despite_variation(
    unsteady: list[Comparison], ported: Comparison, bound: Difference | None, differences: list[Difference]
) -> TrialVerdict:
    """The port is blamed only for what chance can't explain."""
    donor = ported.expected.target
    variations = [
        _differences(repeat, repeat.launch_difference(repeat.unmatched_symbols()), repeat.outputs.expected)
        for repeat in unsteady
    ]
    earliest = min(variations, key=lambda found: found[0].launch or float("inf"))
    first_varying = earliest[0].launch or 0
    is_early = any(
        difference.launch and difference.launch < first_varying
        for difference in (bound, ported.result_difference())
        if difference
    )
    # Data may decide the size of a grid, but hardly which kernels there are, or their workgroups.
    has_steady_launches = not any(repeat.launches or repeat.ending_difference() for repeat in unsteady)
    is_reshaped = bound and bool(_forms(ported.actual) - _forms(ported.expected))
    if is_early or (has_steady_launches and (is_reshaped or ported.actual.faults)):
        note = f"The program also varies between runs on {donor}, but not in this way."
        sound = [
            difference
            for difference in differences
            if difference.kind in ("launch", "fault") or (difference.launch or first_varying) < first_varying
        ]
        return _differing(ported, sound, [note])
    reason = f"The program differs between runs on {donor} itself, so the port can't be judged by it."
    notes = ["Give it a fixed seed and fixed input, and leave out what depends on time."]
    if not differences:
        notes.insert(0, "The port's run equals the first run on the donor. If a cache was filled, try again.")
    elif ending := ported.ending_difference():
        notes.insert(0, f"The port's run also ended otherwise. {ending}")
    return TrialVerdict(TrialResult.UNREPEATABLE, reason, earliest, notes)


def _forms(run: Run) -> set[tuple[str, tuple[int, ...]]]:
    return {(launch.shape.symbol, launch.shape.workgroup) for launch in run.trace.launches}
