"""A batch norm to check or time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from anygfx.compute.array.array import Array
from anygfx.compute.array.creation import asarray
from anygfx.compute.ops.axes import kept_shape
from anygfx.compute.ops.batch_norm.functions import batch_norm, batch_norm_backward
from anygfx.compute.ops.batch_norm.reference import BatchNormReference, Statistics
from anygfx.compute.ops.bounds import Comparison, Expected, Values, exact
from anygfx.compute.ops.case_data import DENSE, Operand, Storage, random_values
from anygfx.compute.ops.cases import Case, Trial, described, returning_trial, spelled
from anygfx.compute.runtime import dtypes
from anygfx.compute.runtime.device import Device
from anygfx.compute.runtime.dtypes import FLOAT16, FLOAT64, DType, bfloat16
from anygfx.compute.runtime.layout import Shape

_MOMENTUM = 0.1
_CHECKED_AT_ONCE = 1 << 22  # elements; the reference needs several float64 copies


@dataclass(frozen=True)
class BatchNormCase(Case):
    operation = "batch_norm"

    shape: Shape
    dtype: DType = dtypes.FLOAT32
    direction: Literal["training", "inference", "backward", "inference backward"] = "training"
    mode: str = "spatial"
    channels_last: bool = False
    saves: bool = True  # the batch's statistics pass from forward to backward
    runs: bool = True  # training updates running statistics
    parameter_type: DType | None = None
    mean: float = 1.0
    epsilon: float = 1e-5
    out: Storage | None = None  # None: like x

    @property
    def least_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize * (3 if "backward" in self.direction else 2)

    @property
    def _axes(self) -> Shape:
        return (0, *range(2, len(self.shape))) if self.mode == "spatial" else (0,)

    def describe(self) -> str:
        return described(
            f"{self.mode.replace('_', '-')} {self.direction}, {self.dtype} {spelled(self.shape)}",
            "channels last" if self.channels_last else "",
            f"mean {self.mean:g}" if self.mean != 1 else "",
            "nothing saved" if not self.saves and self.direction in ("training", "backward") else "",
            "no running statistics" if not self.runs and self.direction == "training" else "",
            "" if self.parameter_type is None else f"{self.parameter_type} parameters",
            *(self.out or DENSE).note("out"),
        )

    def prepare(self, device: Device) -> Trial:
        host = self._inputs()
        storage = Storage(order=(0, *range(2, len(self.shape)), 1)) if self.channels_last else DENSE
        given = {
            name: Operand(device, values, storage).array if name in ("x", "dy") else asarray(values, device)
            for name, values in host.items()
        }
        out = Operand.poisoned(device, self.shape, self.dtype, self.out or storage)

        def check(results: dict[str, Array]) -> Iterator[Comparison]:
            got = {name: result.numpy() for name, result in results.items()}
            got = {
                name: array if array.ndim == len(self.shape) else array.reshape(host["weight"].shape)
                for name, array in got.items()
            }
            step = max(_CHECKED_AT_ONCE * self.shape[1] // max(math.prod(self.shape), 1), 1)
            for first in range(0, self.shape[1], step):
                channels = np.s_[:, first : first + step]
                inputs = {name: values[channels] for name, values in host.items()}
                for name, expected in self._expected(inputs):
                    label = f"{name} from channel {first}" if first else name
                    yield expected.compare(label, got[name][channels])
            yield from out.written_gaps("the result")

        return returning_trial(lambda: self._run(given, out.array), check)

    def _inputs(self) -> dict[str, Values]:
        generator, wide = self.generator(), dtypes.widened(self.dtype)

        def per_channel(low: float, high: float) -> Values:
            return generator.uniform(low, high, kept_shape(self.shape, self._axes)).astype(wide)

        centres, spreads = self.mean + per_channel(-1, 1), per_channel(0.5, 2)
        x = random_values(generator, self.shape, wide) * spreads + centres
        parameters = {
            "weight": per_channel(-2, 2),
            "bias": per_channel(-1, 1),
            "running_mean": centres + per_channel(-0.5, 0.5),
            "running_var": per_channel(0.5, 2),
        }
        inputs = {
            name: values.astype(wide if self.parameter_type is None else self.parameter_type)
            for name, values in parameters.items()
        }
        inputs["x"] = x.astype(self.dtype, copy=False)
        if "backward" in self.direction:
            dy = random_values(generator, self.shape, wide) + (x - centres) / 2 + 0.25
            inputs["dy"] = dy.astype(self.dtype)
        if self.direction == "backward" and self.saves:
            inputs["mean"] = inputs["x"].mean(self._axes, np.float64, keepdims=True).astype(wide)
            variance = np.square(inputs["x"] - inputs["mean"]).mean(self._axes, np.float64, keepdims=True)
            inputs["inv_std"] = ((variance + self.epsilon) ** -0.5).astype(wide)
        return inputs

    def _run(self, given: dict[str, Array], out: Array) -> dict[str, Array]:
        options: dict[str, Any] = {
            "training": "inference" not in self.direction,
            "eps": self.epsilon,
            "mode": self.mode,
        }
        running: dict[str, Any] = {name: given[name] for name in ("running_mean", "running_var")}
        if "backward" in self.direction:
            saved: dict[str, Any] = {f"saved_{name}": given.get(name) for name in ("mean", "inv_std")}
            gradients = batch_norm_backward(
                given["dy"], given["x"], given["weight"], out=out, **saved, **running, **options
            )
            return dict(zip(("dx", "grad_weight", "grad_bias"), gradients, strict=True))
        options |= {"weight": given["weight"], "bias": given["bias"], "momentum": _MOMENTUM, "out": out}
        if self.direction == "inference":
            return {"y": batch_norm(given["x"], **running, **options), **running}
        passed = running if self.runs else dict.fromkeys(running)
        returned = batch_norm(given["x"], return_stats=self.saves, **passed, **options)
        results = returned if self.saves else [returned]
        return dict(zip(("y", "mean", "inv_std"), results, strict=False)) | running

    def _expected(self, host: dict[str, Values]) -> Iterator[tuple[str, Expected]]:
        reference = BatchNormReference(host["x"], self._axes, self.epsilon)
        if "inference" in self.direction:
            statistics = reference.running_statistics(host["running_mean"], host["running_var"])
        elif "mean" in host:
            statistics = Statistics(Expected(exact(host["mean"])), Expected(exact(host["inv_std"])))
        else:
            statistics = reference.batch_statistics()
        if "backward" in self.direction:
            gradients = reference.gradients(
                statistics, host["dy"], host["weight"], self.direction == "backward"
            )
            yield from zip(("dx", "grad_weight", "grad_bias"), gradients, strict=True)
            return
        yield "y", reference.output(statistics, host["weight"], host["bias"])
        if self.direction == "training" and self.saves:
            yield from (("mean", statistics.mean), ("inv_std", statistics.inv_std))
        for name, batch in (("running_mean", statistics.mean), ("running_var", statistics.variance)):
            if self.direction == "training" and self.runs and batch:
                yield name, reference.updated(host[name], batch, _MOMENTUM, unbias=name == "running_var")
            else:
                yield name, Expected(exact(host[name]))


def cases(compute_units: int) -> list[Case]:
    return [
        BatchNormCase((5, 7, 9, 11)),
        BatchNormCase((24, 3, 52, 52), mean=1e4),
        BatchNormCase((16, 12, 31, 17), channels_last=True),
        BatchNormCase((3, 5, 4, 6, 8), FLOAT16, parameter_type=FLOAT16, out=Storage(step=2)),
        BatchNormCase((67, 24), bfloat16(), saves=False),
        BatchNormCase((9, 3, 5, 7), FLOAT64, mode="per_activation", runs=False),
        BatchNormCase((1, 32, 30, 1), direction="inference"),
        BatchNormCase((4, 8, 37), FLOAT16, "inference", "per_activation", channels_last=True),
        BatchNormCase((5, 7, 9, 11), direction="backward"),
        BatchNormCase((24, 3, 52, 52), direction="backward", mean=1e4, saves=False),
        BatchNormCase((8, 16, 5, 13, 9), bfloat16(), "backward", channels_last=True),
        BatchNormCase((9, 3, 5, 7), FLOAT64, "backward", "per_activation"),
        BatchNormCase((6, 10, 40), FLOAT16, "inference backward"),
    ]
