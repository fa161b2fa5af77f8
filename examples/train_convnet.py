"""Trains a small residual network on scikit-learn's digits, with its layers on anygfx.

pip install 'anygfx[torch]' scikit-learn
ANYGFX_DEVICE=virtual:gfx1031 python examples/train_convnet.py
"""

import argparse

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn

import anygfx.torch

BATCH = 32


def conv_and_norm(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False), nn.BatchNorm2d(outputs)
    )


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            conv_and_norm(channels, channels), nn.ReLU(), conv_and_norm(channels, channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.branch(x))


def network(channels: int = 16) -> nn.Module:
    return nn.Sequential(
        conv_and_norm(1, channels),
        nn.ReLU(),
        conv_and_norm(channels, channels, stride=2),
        nn.ReLU(),
        Residual(channels),
        nn.Flatten(),
        nn.Linear(channels * 4 * 4, 10),
    )


def digits() -> list[Tensor]:
    """Training and held-out images, then their labels."""
    data = load_digits()
    images = (data.images[:, None] / 16).astype("float32")
    parts = train_test_split(images, data.target, test_size=360, random_state=0, stratify=data.target)
    return [torch.from_numpy(part) for part in parts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    gpu = anygfx.device()
    # Where PyTorch has no use of the GPU, the tensors stay on the CPU.
    home = "cpu" if gpu.is_virtual or not torch.cuda.is_available() else f"cuda:{str(gpu).partition(':')[2]}"
    images, test_images, labels, test_labels = (part.to(home) for part in digits())
    torch.manual_seed(options.seed)
    model = anygfx.torch.convert(network().to(home), gpu)
    print(f"Training on {gpu.name}\n{anygfx.torch.report(model)}", flush=True)

    steps = len(images) // BATCH
    optimizer = torch.optim.SGD(model.parameters(), lr=0.025, momentum=0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * steps)
    for epoch in range(options.epochs):
        total = 0.0
        for batch in torch.randperm(len(images)).split(BATCH)[:steps]:
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch + 1}: loss {total / steps:.4f}", flush=True)

    model.eval()
    with torch.no_grad():
        accuracy = (model(test_images).argmax(1) == test_labels).float().mean().item()
    print(f"held-out accuracy: {accuracy:.2%}")


if __name__ == "__main__":
    main()
