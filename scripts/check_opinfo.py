"""Runs PyTorch's OpInfo database on the device "anygfx", against the CPU.

python scripts/check_opinfo.py ['nn.functional.*' ...] [--dtype float16] [--gradients] [--results FILE]

The database comes with PyTorch, and needs `expecttest`. An operator passes if every one of its sample inputs
gives the CPU's result, or else that of the CPU in float64. Random operators must give the CPU's shapes and
types, and the same numbers twice under one seed. The exit status is 1 if any value is wrong, or under 90% of
the counted operators pass.
"""

from __future__ import annotations

import argparse
import copy
import fnmatch
import json
import multiprocessing
import sys
import time
import traceback
import warnings
from collections import Counter
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.testing._internal import common_methods_invocations
from torch.utils._pytree import tree_leaves, tree_map

import anygfx
import anygfx.torch

# These are run too, since none may give a wrong value, but they don't count towards the share that passes.
LEFT_OUT = {
    "factorisations": """cholesky cholesky_inverse cholesky_solve geqrf logdet lu lu_solve lu_unpack norm.nuc
        ormqr pca_lowrank pinverse qr svd svd_lowrank triangular_solve linalg.cholesky* linalg.cond linalg.det
        linalg.eig* linalg.householder_product linalg.inv* linalg.ldl_* linalg.lstsq* linalg.lu*
        linalg.matrix_rank* linalg.pinv* linalg.qr linalg.slogdet linalg.solve* linalg.svd* linalg.tensorinv
        linalg.tensorsolve""",
    "sparse": "sparse.* to_sparse",
    "special functions": "special.* i0 igamma igammac polygamma.*",
}
UNWRITTEN = "empty empty_like empty_permuted empty_strided new_empty new_empty_strided resize_ resize_as_"
# The CPU rounds 16-bit intermediate results that a fused kernel keeps in float32.
TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2, torch.float64: 1e-7, torch.complex128: 1e-7}
TOLERANCE = 1e-4
PASS_MARK = 0.9


class Outcome(NamedTuple):
    verdict: str  # passed, wrong, missing, error, or skipped if the CPU takes none of the samples
    samples: int = 0
    detail: str = ""


def matches(name: str, patterns: str | list[str]) -> bool:
    listed = patterns.split() if isinstance(patterns, str) else patterns
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in listed)


def moved(nested: Any, device: str) -> Any:
    """Copies whole storages, so that strides, offsets and aliasing stay as the sample has them."""
    storages: dict[tuple[int, torch.dtype], torch.Tensor] = {}

    def move(item: Any) -> Any:
        if isinstance(item, torch.device | str) and str(item) == "cpu":
            return device
        if not isinstance(item, torch.Tensor):
            return item
        if item.layout != torch.strided or item.is_conj() or item.is_neg():
            return item.detach().to(device, copy=True).requires_grad_(item.requires_grad)
        key = item.untyped_storage().data_ptr(), item.dtype
        if key not in storages or not key[0]:
            storages[key] = (
                torch.empty(0, dtype=item.dtype).set_(item.untyped_storage()).to(device, copy=True)
            )
        view = storages[key].as_strided(item.shape, item.stride(), item.storage_offset())
        return view.requires_grad_(item.requires_grad)

    return tree_map(move, nested)


def in_double(sample: Any) -> Any:
    def widened(item: Any) -> Any:
        is_float = torch.is_tensor(item) and item.is_floating_point()
        return item.detach().double().requires_grad_(item.requires_grad) if is_float else item

    wide = copy.copy(sample)
    wide.input, wide.args, wide.kwargs = tree_map(widened, (sample.input, sample.args, sample.kwargs))
    return wide


def evaluate(op: Any, sample: Any, device: str, gradients: bool) -> list[Any]:
    arguments, options = moved(([sample.input, *sample.args], sample.kwargs), device)
    if op.name == "tensor_split":  # PyTorch wants the places to split at on the CPU
        arguments[1] = sample.args[0]
    torch.manual_seed(0)
    results = op(*arguments, **options)
    if gradients:
        outputs = tree_leaves(sample.output_process_fn_grad(results))
        outputs = [x for x in outputs if torch.is_tensor(x) and x.requires_grad]
        inputs = [x for x in tree_leaves((arguments, options)) if torch.is_tensor(x) and x.requires_grad]
        seeds = [torch.linspace(-1, 2, x.numel()).view(x.shape).to(x.dtype).to(x.device) for x in outputs]
        results = results, torch.autograd.grad(outputs, inputs, seeds, allow_unused=True) if outputs else ()
    return [x.detach().cpu() if torch.is_tensor(x) else x for x in tree_leaves(results)]


def compare(op: Any, sample: Any, expected: list[Any], draws: bool, options: argparse.Namespace) -> None:
    for _ in range(3 if options.repeated else 1):
        got = evaluate(op, sample, "anygfx", options.gradients)
    if draws or matches(op.full_name, UNWRITTEN):
        forms = [[(x.shape, x.dtype) if torch.is_tensor(x) else x for x in side] for side in (got, expected)]
        if forms[0] != forms[1]:
            raise WrongValue(f"gave {forms[0]}, not {forms[1]}")
        if not draws:
            return
        expected = evaluate(op, sample, "anygfx", options.gradients)
    try:
        require_close(got, expected, options.dtype)
    except WrongValue as error:
        try:  # the CPU's own rounding may be what differs
            exact = evaluate(op, in_double(sample), "cpu", options.gradients)
            rounded = [
                x.to(y.dtype) if torch.is_tensor(x) else x for x, y in zip(exact, expected, strict=True)
            ]
            require_close(got, rounded, options.dtype)
        except Exception:
            raise error from None


def require_close(got: list[Any], expected: list[Any], dtype: torch.dtype) -> None:
    for ours, theirs in zip(got, expected, strict=True):
        is_exact = torch.is_tensor(theirs) and not (theirs.is_floating_point() or theirs.is_complex())
        tolerances = [TOLERANCES.get(dtype, TOLERANCE), TOLERANCES.get(getattr(theirs, "dtype", None), 0)]
        allowed = 0 if is_exact else max(tolerances)
        try:
            torch.testing.assert_close(ours, theirs, rtol=allowed, atol=allowed, equal_nan=True)
        except AssertionError as error:
            raise WrongValue(" ".join(str(error).split())) from None


class WrongValue(Exception):
    pass


class DrawWatcher(torch.utils._python_dispatch.TorchDispatchMode):
    """Notes whether any operator takes numbers from the CPU's generator."""

    draws = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before = torch.get_rng_state() if torch.Tag.nondeterministic_seeded in op.tags else None
        results = op(*args, **(kwargs or {}))
        self.draws |= before is not None and not torch.equal(before, torch.get_rng_state())
        return results


def check(op: Any, options: argparse.Namespace) -> Outcome:
    anygfx.torch.use(anygfx.device(options.device, strict=options.device.startswith("virtual")))
    torch.manual_seed(0)
    count, failures = 0, {}
    for number, sample in enumerate(op.sample_inputs("cpu", options.dtype, requires_grad=options.gradients)):
        try:
            expected = evaluate(op, sample, "cpu", options.gradients)
            with DrawWatcher() as watcher:
                evaluate(op, sample, "cpu", False)
        except Exception:  # such as an operator that only CUDA has
            continue
        count += 1
        try:
            compare(op, sample, expected, watcher.draws, options)
        except Exception as error:
            kinds = {WrongValue: "wrong", NotImplementedError: "missing"}
            verdict = next((kinds[kind] for kind in kinds if isinstance(error, kind)), "error")
            text = traceback.format_exc() if options.verbose else f"{type(error).__name__}: {error}"[:250]
            failures.setdefault(verdict, f"sample {number}, {sample.summary()[12:250]}: {text}")
    verdict = next((kind for kind in ("wrong", "error", "missing") if kind in failures), "passed")
    return Outcome(verdict if count else "skipped", count, failures.get(verdict, ""))


def _send_check(op: Any, options: argparse.Namespace, connection: Connection) -> None:
    connection.send(check(op, options))


def check_in_child(op: Any, options: argparse.Namespace) -> Outcome:
    """A crash or a hang is then one operator's failure."""
    receiving, sending = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_send_check, args=(op, options, sending))
    child.start()
    sending.close()
    try:
        return receiving.recv() if receiving.poll(options.seconds) else Outcome("error", 0, "out of time")
    except EOFError:
        return Outcome("error", 0, "the process died")
    finally:
        child.kill()
        child.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="operators' names, with shell wildcards")
    parser.add_argument("--device", default="virtual:gfx1031")
    parser.add_argument("--dtype", default=torch.float32, type=lambda name: getattr(torch, name))
    parser.add_argument("--gradients", action="store_true", help="compare gradients too")
    parser.add_argument(
        "--repeated", action="store_true", help="judge a sample's third call, which C replays"
    )
    parser.add_argument("--results", type=Path, help="a JSON file; operators that passed in it aren't rerun")
    parser.add_argument("--shard", default="1/1", help="such as 2/8")
    parser.add_argument("--seconds", type=float, default=600, help="the limit for one operator")
    parser.add_argument("--verbose", action="store_true", help="print tracebacks")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    shard, shards = map(int, options.shard.split("/"))
    supported = "supported_backward_dtypes" if options.gradients else "supported_dtypes"
    ops = [
        op
        for op in common_methods_invocations.op_db
        if matches(op.full_name, options.patterns) and options.dtype in getattr(op, supported)("cpu")
    ][shard - 1 :: shards]
    saved = json.loads(options.results.read_text()) if options.results and options.results.exists() else {}
    outcomes = {name: Outcome(*outcome) for name, outcome in saved.items()}
    counted, uncounted = Counter[str](), Counter[str]()
    for op in ops:
        name, started = op.full_name, time.perf_counter()
        is_left_out = any(matches(name, patterns) for patterns in LEFT_OUT.values())
        if name not in outcomes or outcomes[name].verdict != "passed":
            verdict, samples, detail = outcomes[name] = check_in_child(op, options)
            shown = "" if is_left_out and verdict == "missing" else detail
            print(f"{verdict:8}{name} ({samples}, {time.perf_counter() - started:.0f} s) {shown}", flush=True)
            if options.results:
                options.results.write_text(json.dumps(outcomes, indent=0))
        (uncounted if is_left_out else counted)[outcomes[name].verdict] += 1
    share = counted["passed"] / max(counted.total(), 1)
    print(f"{share:.1%} of {counted.total()} operators passed: {dict(counted)}. Left out: {dict(uncounted)}")
    sys.exit(bool(counted["wrong"] or uncounted["wrong"] or (counted and share < PASS_MARK)))


if __name__ == "__main__":
    main()
