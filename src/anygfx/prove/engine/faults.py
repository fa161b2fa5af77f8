"""Turns the engine's report of a failed dispatch into an exception."""

from __future__ import annotations

from anygfx._support.errors import Error, KernelFault, LaunchError, OutOfMemory
from anygfx.prove.engine.library import Outcome, Status


class VirtualFault(KernelFault):
    """A fault on the virtual GPU, which knows exactly where it happened."""

    status: Status
    kernel: str
    address: int
    """Of the instruction, in the code object, as `llvm-objdump -d` shows it."""
    instruction: str
    workgroup: tuple[int, ...]
    wave: int
    lane: int | None


def error_for(outcome: Outcome, kernel: str, code_address: int) -> Error:
    status, reason = Status(outcome.status), outcome.reason.decode()
    if status is Status.REFUSED:
        return LaunchError(f"cannot launch kernel {kernel}: {reason}")
    if status is Status.OUT_OF_MEMORY:
        return OutOfMemory(f"cannot run kernel {kernel}: {reason}")
    address, instruction = code_address + outcome.offset, outcome.instruction.decode()
    workgroup, lane = tuple(outcome.workgroup), outcome.lane if outcome.lane >= 0 else None
    label = kernel if kernel.isidentifier() and len(kernel) < 64 else "start"
    fault = VirtualFault(
        f"kernel {kernel}: {reason}\n"
        f"  at address {address:#x} ({label}{outcome.offset:+#x}): {instruction}\n"
        f"  in workgroup {workgroup}, wave {outcome.wave}, {'all lanes' if lane is None else f'lane {lane}'}"
    )
    fault.status, fault.kernel, fault.address, fault.instruction = status, kernel, address, instruction
    fault.workgroup, fault.wave, fault.lane = workgroup, outcome.wave, lane
    return fault
