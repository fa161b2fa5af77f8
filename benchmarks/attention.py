"""float16 attention beside PyTorch's flash kernel on one NVIDIA GPU: python benchmarks/attention.py

The shapes are real models', with operands laid out as their projections leave them. A ratio is PyTorch's GPU
time over ours. Results without dropout are checked against PyTorch's.
"""

import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import torch
from timing import geometric_mean, gpu_seconds
from torch.nn.attention import SDPBackend, sdpa_kernel

import anygfx

Call = Callable[[], Any]


class Layer(NamedTuple):
    model: str
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    head_size: int
    causal: bool = False
    dropout: float = 0.0


LAYERS = (
    Layer("BERT", 32, 12, 12, 512, 512, 64),
    Layer("BERT, dropout", 32, 12, 12, 512, 512, 64, dropout=0.1),
    Layer("GPT-2", 8, 12, 12, 1024, 1024, 64, True),
    Layer("GPT-2, dropout", 8, 12, 12, 1024, 1024, 64, True, 0.1),
    Layer("ViT-L/14", 16, 16, 16, 577, 577, 64),
    Layer("Whisper", 4, 20, 20, 1500, 1500, 64),
    Layer("SDXL", 2, 10, 10, 4096, 4096, 64),
    Layer("SDXL, cross", 2, 10, 10, 4096, 77, 64),
    Layer("SD 1.5", 8, 8, 8, 1024, 1024, 80),
    Layer("Phi-2", 2, 32, 32, 2048, 2048, 80, True),
    Layer("Llama 2", 1, 32, 32, 4096, 4096, 128, True),
    Layer("Llama 3", 2, 32, 8, 2048, 2048, 128, True),
    Layer("Llama 3, short", 8, 32, 8, 512, 512, 128, True),
    Layer("Qwen2.5", 1, 28, 4, 1531, 1531, 128, True),
    Layer("FLUX", 1, 24, 24, 4096, 4096, 128),
    Layer("Gemma 7B", 2, 16, 16, 2048, 2048, 256, True),
    Layer("Gemma 2B", 4, 8, 1, 1023, 1023, 256, True),
    Layer("GPT-2", 1, 12, 12, 1, 777, 64),
    Layer("SmolLM2", 32, 9, 3, 1, 2048, 64),
    Layer("Phi-2", 4, 32, 32, 1, 1025, 80),
    Layer("Llama 2", 8, 32, 32, 1, 1024, 128),
    Layer("Llama 3", 1, 32, 8, 1, 4096, 128),
    Layer("Llama 3", 16, 32, 8, 1, 2047, 128),
    Layer("Gemma 2B", 4, 8, 1, 1, 4096, 256),
)


def calls(layer: Layer) -> dict[str, tuple[Call, Call]]:
    """For each direction: ours, and PyTorch's."""

    def operand(heads: int, length: int) -> torch.Tensor:
        shape = (layer.batch, length, heads, layer.head_size)
        return torch.randn(shape, dtype=torch.float16, device="cuda").transpose(1, 2)

    query, grad_output = (operand(layer.heads, layer.queries) for _ in range(2))
    inputs = query, operand(layer.key_heads, layer.keys), operand(layer.key_heads, layer.keys)
    ours, our_grad_output = [anygfx.asarray(tensor) for tensor in inputs], anygfx.asarray(grad_output)
    options: dict[str, Any] = {"causal": layer.causal, "dropout": layer.dropout}
    flash = partial(
        torch.nn.functional.scaled_dot_product_attention,
        is_causal=layer.causal,
        dropout_p=layer.dropout,
        enable_gqa=layer.heads != layer.key_heads,
    )
    forward = (lambda: [anygfx.attention(*ours, **options)], lambda: [flash(*inputs)])
    if layer.queries == 1:
        return {"decoding": forward}
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    output, saved = flash(*leaves), anygfx.attention(*ours, return_stats=True, **options)
    backward = (
        lambda: anygfx.attention_backward(our_grad_output, *ours, *saved, **options)[:3],
        lambda: torch.autograd.grad(output, leaves, grad_output, retain_graph=True),
    )
    return {"forward": forward, "backward": backward}


def error_of(ours: Call, theirs: Call) -> float:
    pairs = [
        (torch.from_dlpack(mine).float(), other.float()) for mine, other in zip(ours(), theirs(), strict=True)
    ]
    return float(torch.stack([(mine - other).norm() / other.norm() for mine, other in pairs]).max())


def main() -> None:
    prepared = [calls(layer) for layer in LAYERS]
    with ThreadPoolExecutor() as pool:  # compiles them all at once
        list(pool.map(lambda pair: pair[0](), [pair for pairs in prepared for pair in pairs.values()]))
    ratios = defaultdict(list)
    for layer, directions in zip(LAYERS, prepared, strict=True):
        for direction, pair in directions.items():
            name = f"{direction} {layer.model} {'x'.join(map(str, layer[1:7]))}"
            if not (layer.dropout or (error := error_of(*pair)) < 2e-3):
                sys.exit(f"{name}: wrong result, relative error {error:.2g}")
            # Both sides are timed twice, in turn, so that neither meets a warmer chip.
            timings = [[gpu_seconds(call) for call in pair] for _ in range(2)]
            ours, theirs = map(statistics.fmean, zip(*timings, strict=True))
            ratios[direction].append(theirs / ours)
            print(f"{name:50}{theirs / ours:5.2f}  anygfx {ours * 1e6:7.1f} us  flash {theirs * 1e6:7.1f} us")
    for direction, values in ratios.items():
        print(f"{direction}: geometric mean {geometric_mean(values):.2f}, worst {min(values):.2f}")


if __name__ == "__main__":
    print(f"{anygfx.device('cuda:0').name}; PyTorch {torch.__version__}")
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        main()
