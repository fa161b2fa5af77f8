"""Pointwise operations that follow a product run in its kernel, and give the same bits as on their own."""

import numpy as np
import pytest

import anygfx
from anygfx.compute.ops import call
from anygfx.compute.ops.expressions import epilogues
from anygfx.compute.runtime.dtypes import FLOAT16, FLOAT32, bfloat16


@pytest.fixture
def kernels(monkeypatch):
    """The names of the kernels in the latest plan."""
    names, program = [], call.Program

    def noting(device, plan, *options):
        names[:] = [launch.kernel.name for launch in plan.launches if launch.workgroups]
        return program(device, plan, *options)

    monkeypatch.setattr(call, "Program", noting)
    return names


@pytest.fixture
def run(gpu, kernels, monkeypatch):
    """Compares a fused function with its run without epilogues, and names its kernels."""

    def outcome(function, values, device):
        arrays = [anygfx.asarray(value, device) for value in values]
        results = anygfx.fuse(function)(*arrays)
        names = ["fused" if name.startswith("fused") else name for name in kernels]
        results = results if isinstance(results, tuple) else (results,)
        return names, [array.numpy() for array in (*results, *arrays)]

    def compare(function, *shapes, dtype=FLOAT16, device=gpu):
        generator = np.random.default_rng(0)
        # Sums of these are exact, in whatever order a plan adds them.
        values = [(generator.integers(-4, 5, shape) / 8).astype(dtype) for shape in shapes]
        names, results = outcome(function, values, device)
        with monkeypatch.context() as patch:
            patch.setattr(epilogues, "over_result", lambda *_: None)
            separate_names, expected = outcome(function, values, device)
        assert "fused" in separate_names
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(result, wanted, strict=True)
        return names

    return compare


def layer(x, w, b, r, xp=anygfx):
    h = x @ w.T + b
    return 0.5 * h * (1 + xp.tanh(0.7978845608 * (h + 0.044715 * h * h * h))) + r


def layer_shapes(m, n, k):
    return (m, k), (n, k), (n,), (m, n)


@pytest.mark.sampled
@pytest.mark.parametrize("dtype", [FLOAT16, bfloat16(), FLOAT32], ids=str)
@pytest.mark.parametrize("name", ["gfx803", "gfx1031", "gfx1103", "gfx1201", "gfx90a"])
def test_a_layer_with_gelu_and_a_residual_is_one_launch(virtual_gpu, kernels, name, dtype):
    gpu, generator = anygfx.device(f"virtual:{name}", strict=True), np.random.default_rng(0)
    values = [(generator.standard_normal(shape) / 2).astype(dtype) for shape in layer_shapes(77, 136, 48)]
    result = anygfx.fuse(layer)(*(anygfx.asarray(value, gpu) for value in values)).numpy()
    assert (kernels, result.dtype) == (["gemm"], dtype)
    tolerance = 1e-5 if dtype == FLOAT32 else 2e-3 if dtype == FLOAT16 else 1.6e-2
    expected = layer(*(value.astype(np.float64) for value in values), xp=np)
    np.testing.assert_allclose(result.astype(np.float64), expected, rtol=tolerance, atol=2 * tolerance)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ((1, 72, 48), ["gemm_skinny"]),
        ((3, 50, 47), ["gemm_skinny"]),
        ((37, 53, 29), ["gemm"]),
        ((40, 40, 1536), ["gemm", "gemm_sum"]),
        ((40, 40, 20_000), ["gemm", "reduce", "gemm_sum"]),
        ((5, 9, 0), ["gemm_sum"]),
    ],
)
def test_every_route_takes_the_epilogue(run, virtual_gpu, sizes, expected):
    assert run(layer, *layer_shapes(*sizes), device=virtual_gpu) == expected


def with_its_input(x, w, r):
    product = x @ w
    return anygfx.maximum(product, 0) * r, product


def with_a_later_reader(x, w, r):
    product = x @ w
    return product * r, anygfx.sum(product, axis=0)


def in_place(x, w, r):
    r += x @ w
    return ()


def onto_its_operand(x, w, r):
    x += x @ w[:, :32]
    return ()


@pytest.mark.slow
@pytest.mark.sampled
@pytest.mark.parametrize("name", ["gfx1031", "gfx1103"])
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (with_its_input, ["gemm"]),
        (in_place, ["gemm"]),
        (lambda x, w, r: (x @ w).astype(FLOAT32) * 0.5, ["gemm"]),
        (lambda x, w, r: x @ w > r, ["gemm"]),
        (lambda x, w, r: (x @ w) * r[:, :1] + r[::-1], ["gemm"]),
        (lambda x, w, r: r.T + (x @ w).T, ["gemm"]),
        (lambda x, w, r: (x @ w).reshape(5, 8, 4, 14) * r[0].reshape(4, 14), ["gemm"]),
        (lambda x, w, r: x.reshape(5, 8, 32) @ w - r[:8], ["gemm"]),
        (lambda x, w, r: x @ w[:, 0] + r[:, 0], ["gemm_skinny"]),
        (lambda x, w, r: anygfx.gemm(x, w, r, beta=2) * 3, ["gemm"]),
        (lambda x, w, r: anygfx.tanh(x @ w) * (x[::-1] @ w), ["gemm", "gemm"]),
        (onto_its_operand, ["gemm", "fused"]),
        (with_a_later_reader, ["gemm", "fused"]),
        (lambda x, w, r: (x @ w)[1:] + 1, ["gemm", "fused"]),
        (lambda x, w, r: (product := x @ w) + product[::-1], ["gemm", "fused"]),
        (lambda x, w, r: (x @ w)[::-1] + r, ["gemm", "fused"]),
        (lambda x, w, r: anygfx.max(x @ w + r, axis=1), ["gemm", "fused"]),
    ],
)
def test_what_can_be_an_epilogue(run, gpu, name, function, expected):
    device = anygfx.device(f"virtual:{name}", strict=True) if gpu.is_virtual else gpu
    names = run(function, (40, 32), (32, 56), (40, 56), device=device)
    assert names == expected


@pytest.mark.parametrize("sizes", [(1531, 3072, 768), (300, 1001, 264), (7, 768, 3072), (1, 2304, 768)])
def test_large_layers(run, real_gpu, sizes):
    assert "fused" not in run(layer, *layer_shapes(*sizes))
