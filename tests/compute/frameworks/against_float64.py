"""Trains the example's network beside float64 PyTorch, and prints a JSON line of errors for each device.

python tests/compute/frameworks/against_float64.py virtual:gfx906 virtual:gfx1103
"""

import copy
import json
import runpy
import statistics
import sys
from pathlib import Path

import torch

import anygfx.torch

EXAMPLE = runpy.run_path(str(Path(__file__).parents[3] / "examples/train_convnet.py"))
SEEDS, STEPS, BATCH = range(5), 5, EXAMPLE["BATCH"]
# GradScaler's first scale, at which PyTorch's own gradients begin to overflow, and two around it.
LOSS_SCALES = (1, 2**16, 2**19)


def gradients(model, images, labels, scale=1, autocast=False):
    model.zero_grad()
    with torch.autocast("cpu", torch.float16, enabled=autocast):
        loss = torch.nn.functional.cross_entropy(model(images), labels)
    (loss * scale).backward()
    return loss.item(), [each.grad.double().clone() for each in model.parameters()]


def train(model, batches):
    """The first step's gradients, and each step's loss."""
    optimizer, steps = torch.optim.SGD(model.parameters(), lr=0.025, momentum=0.9), []
    for images, labels in batches:
        steps.append(gradients(model, images.to(next(model.parameters()).dtype), labels))
        optimizer.step()
    return steps[0][1], torch.tensor([loss for loss, _ in steps], dtype=torch.float64)


def errors(device, seeds=SEEDS, scales=LOSS_SCALES):
    """Medians over the seeds of the worst parameter's and the worst step's relative error."""
    images, _, labels, _ = EXAMPLE["digits"]()
    gradient_errors, loss_errors, only_ours_overflow, both_overflow = [], [], 0, 0
    for seed in seeds:
        torch.manual_seed(seed)
        model = EXAMPLE["network"]()
        batches = [(images[each], labels[each]) for each in torch.randperm(len(images)).split(BATCH)[:STEPS]]
        converted = anygfx.torch.convert(copy.deepcopy(model), device)
        for scale in scales:
            halves = [gradients(each, *batches[0], scale, autocast=True)[1] for each in (converted, model)]
            for ours, theirs in zip(*halves, strict=True):
                only_ours_overflow += int((theirs.isfinite() & ~ours.isfinite()).sum())
                both_overflow += int((~theirs.isfinite() & ~ours.isfinite()).sum())
        (ours, losses), (exact, exact_losses) = train(converted, batches), train(model.double(), batches)
        norms = [(mine - true).norm() / true.norm() for mine, true in zip(ours, exact, strict=True)]
        gradient_errors.append(torch.stack(norms).max().item())
        loss_errors.append((losses / exact_losses - 1).abs().max().item())
    return {
        "device": str(device),
        "compiler": device.compiler,
        "gradients": statistics.median(gradient_errors),
        "losses": statistics.median(loss_errors),
        "only_ours_overflow": only_ours_overflow,
        "both_overflow": both_overflow,
    }


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(json.dumps(errors(anygfx.device(name))), flush=True)
