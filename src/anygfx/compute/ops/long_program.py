"""A program that holds each array only from its first launch to its last, as a model's whole pass must."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from anygfx.compute.ops.plan import Plan, tensors_in
from anygfx.compute.ops.program import Program
from anygfx.compute.runtime import index_errors
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.memory import Memory
from anygfx.compute.runtime.native.program import Stage
from anygfx.compute.runtime.stream import Stream, direct_handle


class LongProgram(Program):
    """`kept` has the slots of what outlives a run, and `owned` those of the operands in `run`'s `owners`."""

    def __init__(
        self,
        device: Device,
        plan: Plan,
        kept: Collection[int],
        owned: Sequence[int] = (),
        in_background: bool = False,
    ) -> None:
        super().__init__(device, plan, kept, in_background)
        first: dict[int, int] = {}
        last: dict[int, int] = {}
        for step, launch in enumerate(launch for launch in plan.launches if launch.workgroups):
            for tensor in tensors_in(launch.arguments):
                first.setdefault(tensor.slot, step)
                last[tensor.slot] = step

        offsets: defaultdict[int, list[int]] = defaultdict(list)
        for slot, base in self._offsets:
            offsets[base].append(slot)
        taken, freed, dropped = (defaultdict[int, list[Any]](list) for _ in range(3))
        for place, (tensor, supply) in enumerate(zip(plan.allocations, self._suppliers, strict=True)):
            taken[first.get(tensor.slot, 0)].append(
                (place, tensor.slot, supply, offsets.pop(tensor.slot, ()))
            )
            if tensor.slot not in kept:
                freed[last.get(tensor.slot, 0)].append(place)
        for place, slot in enumerate(owned):
            if slot not in kept:
                dropped[last.get(slot, 0)].append(place)

        self._operand_offsets = [(slot, base) for slot, base in self._offsets if base in offsets]
        self._blanks = [0] * len(plan.allocations) + self._constants
        self._python_stages = [(taken[step], freed[step], dropped[step]) for step in range(self.launch_count)]

    def _stages(self) -> list[Stage]:
        return [Stage([entry[0] for entry in taken], *rest) for taken, *rest in self._python_stages]

    def _run_in_python(self, values: list[Any], stream: Stream, owners: Any) -> list[Memory]:
        """`owners` keep the operands alive. Each leaves that list after the last launch to need it."""
        memories: list[Any] = [None] * len(self._suppliers)
        values += self._blanks
        for slot, base in self._operand_offsets:
            values[slot] += values[base]
        handle = direct_handle(stream)
        steps, handle = self._held(stream) if handle is None or self.loading else (self._steps, handle)
        for step, (taken, freed, dropped) in zip(steps, self._python_stages, strict=True):
            for place, slot, supply, offsets in taken:
                memories[place] = supply(stream)
                values[slot] = address = memories[place].address
                for offset in offsets:
                    values[offset] += address
            step(values, handle)
            for place in freed:
                memories[place] = None
            for place in dropped:
                owners[place] = None
        if self._checks_indices:
            index_errors.after_launch(self._device, stream)
        return memories
