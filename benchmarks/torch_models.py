"""Whole models beside eager PyTorch on one NVIDIA GPU: python benchmarks/torch_models.py [NAME...]

A speed ratio is PyTorch's wall time over ours, and a memory ratio is our peak over PyTorch's. Training is in
float16 autocast with a GradScaler, AdamW and the configs' dropout. Inference is in pure float16. Each side
has a process of its own. All compile at once, and are then timed one by one. Results are checked.
"""

import argparse
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

NEW_TOKENS, CHECKED_STEPS, TIMED_STEPS = 64, 4, 8
SMOLLM2 = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
MODELS: dict[str, Callable[..., Any]] = {
    "GPT-2": lambda **sizes: transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)),
    "BERT": lambda **sizes: transformers.BertForMaskedLM(transformers.BertConfig(**sizes)),
    "SmolLM2": lambda **sizes: transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMOLLM2 | sizes)),
}


class Workload(NamedTuple):
    task: str
    model: str
    batch: int
    length: int
    modes: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.task} {self.model} {self.batch}x{self.length}"


WORKLOADS = (
    Workload("train", "GPT-2", 8, 1024, ("compiled", "eager")),
    Workload("train", "GPT-2", 4, 256, ("compiled",)),
    Workload("train", "BERT", 32, 512, ("compiled",)),
    Workload("train", "BERT", 8, 128, ("compiled", "eager")),
    Workload("forward", "GPT-2", 8, 1024, ("compiled",)),
    Workload("generate", "GPT-2", 1, 32, ("eager",)),
    Workload("generate", "SmolLM2", 1, 32, ("eager",)),
)


class Outcome(NamedTuple):
    seconds: dict[str, float]
    peak_bytes: int
    results: np.ndarray


class Task:
    tolerance = 0.01

    def __init__(self, workload: Workload, mode: str, **sizes: int) -> None:
        torch.manual_seed(0)
        self.device = "cuda" if mode == "cuda" else "anygfx"
        self.backend = getattr(torch, self.device)
        model = MODELS[workload.model](**sizes)
        self.tokens = torch.randint(model.config.vocab_size, (workload.batch, workload.length)).to(
            self.device
        )
        self.model = self.prepared(model).to(self.device)
        self.call = torch.compile(self.model, backend="anygfx") if mode == "compiled" else self.model

    def prepared(self, model: Any) -> Any:
        return model.half().eval()

    def step(self) -> Any:
        raise NotImplementedError

    def results(self) -> torch.Tensor:
        """What both sides must agree on. It comes first, so it also compiles."""
        raise NotImplementedError

    def seconds(self) -> dict[str, float]:
        self.step()
        return {"": statistics.median(self.timed(TIMED_STEPS) for _ in range(3))}

    def timed(self, steps: int) -> float:
        self.backend.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            self.step()
        self.backend.synchronize()
        return (time.perf_counter() - start) / steps


class Train(Task):
    tolerance = 0.02  # the two sides drop different elements

    def __init__(self, workload: Workload, mode: str, **sizes: int) -> None:
        super().__init__(workload, mode, **sizes)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4)
        self.scaler = torch.amp.GradScaler(self.device, init_scale=1024)

    def prepared(self, model: Any) -> Any:
        model.config.use_cache = False
        return model.train()

    def step(self) -> torch.Tensor:
        with torch.autocast(self.device, torch.float16):
            loss = self.call(input_ids=self.tokens, labels=self.tokens).loss
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return loss.detach()

    def results(self) -> torch.Tensor:
        return torch.stack([self.step() for _ in range(CHECKED_STEPS)])


class Forward(Task):
    @torch.no_grad()
    def step(self) -> torch.Tensor:
        return self.call(input_ids=self.tokens, use_cache=False).logits

    def results(self) -> torch.Tensor:
        return self.step()[:, -1]


class Generate(Task):
    def step(self, count: int = NEW_TOKENS) -> torch.Tensor:
        options = {"min_new_tokens": count, "max_new_tokens": count, "do_sample": False, "pad_token_id": 0}
        return self.model.generate(self.tokens, attention_mask=torch.ones_like(self.tokens), **options)

    @torch.no_grad()
    def results(self) -> torch.Tensor:
        """The logits after a cached prompt. Random weights leave near ties, so tokens may differ."""
        self.step(4)
        cache = self.model(self.tokens).past_key_values
        return self.model(self.tokens[:, :1], past_key_values=cache).logits

    def seconds(self) -> dict[str, float]:
        return {"new lengths": self.timed(1), "known lengths": min(self.timed(1) for _ in range(2))}


TASKS = {"train": Train, "forward": Forward, "generate": Generate}


def serve(workload: Workload, mode: str, parent: Connection) -> None:
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    if mode != "cuda":
        import anygfx.torch

        anygfx.torch.use("cuda:0")
    task = TASKS[workload.task](workload, mode)
    results = task.results().float().cpu().numpy()
    task.backend.empty_cache()
    parent.send("ready")
    parent.recv()
    task.backend.reset_peak_memory_stats()
    outcome = Outcome(task.seconds(), task.backend.max_memory_allocated(), results)
    task.backend.empty_cache()
    parent.send(outcome)
    parent.poll(None)  # shutting down now would disturb the next side's timing


def measure(workloads: list[Workload]) -> dict[tuple[Workload, str], Outcome]:
    """A side that fails has printed why, and has no outcome."""
    context, children, outcomes = multiprocessing.get_context("spawn"), {}, {}
    for side in [(workload, mode) for workload in workloads for mode in ("cuda", *workload.modes)]:
        ours, theirs = context.Pipe()
        process = context.Process(target=serve, args=(*side, theirs), daemon=True)
        process.start()
        theirs.close()
        children[side] = ours
    for child in children.values():
        child.poll(None)
    for side, child in children.items():
        try:
            child.recv()
            child.send("go")
            outcomes[side] = child.recv()
            print(*side, outcomes[side].seconds, file=sys.stderr)
        except EOFError:
            continue
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="runs the workloads whose names hold one of these")
    names = parser.parse_args().names or [""]
    workloads = [workload for workload in WORKLOADS if any(name in str(workload) for name in names)]
    outcomes, failures = measure(workloads), []
    print(f"{torch.cuda.get_device_name()}; PyTorch {torch.__version__}")
    for workload in workloads:
        for mode in workload.modes:
            ours, theirs = outcomes.get((workload, mode)), outcomes.get((workload, "cuda"))
            if not (ours and theirs):
                failures.append(f"{workload}, {mode}: did not finish")
                continue
            error = np.abs(ours.results - theirs.results).max() / np.abs(theirs.results).max()
            if not error < TASKS[workload.task].tolerance:
                failures.append(f"{workload}, {mode}: wrong result, relative error {error:.2g}")
            for case, seconds in ours.seconds.items():
                print(
                    f"{f'{workload}, {mode} {case}':44} speed {theirs.seconds[case] / seconds:4.2f} "
                    f"({seconds * 1e3:.1f} ms, PyTorch {theirs.seconds[case] * 1e3:.1f})  "
                    f"memory {ours.peak_bytes / theirs.peak_bytes:4.2f} ({ours.peak_bytes >> 20} MiB)  "
                    f"error {error:.1e}"
                )
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
