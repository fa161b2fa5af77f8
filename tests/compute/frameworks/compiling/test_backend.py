import subprocess
import sys
import tomllib
from pathlib import Path
from unittest import mock

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("device")

import torch.nn.functional as F  # noqa: E402
from compute.frameworks.aten.against_cpu import check, launches, normal, with_gradients  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import anygfx  # noqa: E402
from anygfx.compute.frameworks.torch.aten import replay  # noqa: E402


@pytest.fixture(autouse=True)
def _forget_compiled_graphs():
    torch.compiler.reset()


def compiled(function, **options):
    """Compiled on the device, and left as it is on the CPU."""
    fused = torch.compile(function, backend="anygfx", **options)
    return lambda *arguments: (function if arguments[0].is_cpu else fused)(*arguments)


def residual_norm(x, bias, skip, weight):
    return F.layer_norm(F.gelu(x + bias) + skip, weight.shape, weight)


@pytest.mark.parametrize(
    ("function", "shapes", "forward", "backward"),
    [
        (lambda x, y: F.silu(x) * y + 1, [(5, 7), (5, 7)], 1, 1),
        (lambda x: (x * 0.5).softmax(-1) * 2, [(5, 7)], 1, 1),
        (lambda x, w, b, r: F.gelu(F.linear(x, w, b)) + r, [(6, 16), (8, 16), (8,), (6, 8)], 1, 3),
        (residual_norm, [(6, 16), (16,), (6, 16), (16,)], 1, 3),
        (lambda x, w: x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * w, [(6, 16), (16,)], 1, 2),
    ],
)
def test_chains_fuse_in_both_passes(function, shapes, forward, backward):
    with launches() as counts:
        check(with_gradients(compiled(function, fullgraph=True)), *(normal(*shape) for shape in shapes))
    assert counts == [forward, backward]


def test_a_rotary_embedding_is_one_kernel_in_each_pass():
    def with_gradient(x, cos, sin):
        result = fused(x.requires_grad_(), cos, sin)
        return result, torch.autograd.grad(result, x, result)

    fused = compiled(lambda x, cos, sin: x * cos + torch.cat([-x[..., 4:], x[..., :4]], -1) * sin)
    with launches() as counts:
        check(with_gradient, normal(2, 3, 5, 8), normal(5, 8), normal(1, 5, 8))
    assert counts == [1, 1]


def test_cross_entropy_keeps_no_float32_copy_of_the_logits():
    fused = compiled(lambda logits, labels: F.cross_entropy(logits.float(), labels, ignore_index=3))
    logits, labels = normal(16, 1001, dtype=torch.float16), torch.arange(16)
    check(with_gradients(fused), logits, labels)
    logits, labels = logits.to("anygfx").requires_grad_(), labels.to("anygfx")
    start = torch.anygfx.memory_allocated()
    torch.anygfx.reset_peak_memory_stats()
    fused(logits, labels).backward()
    assert torch.anygfx.max_memory_allocated() - start < 1.5 * logits.nbytes


def test_a_cache_is_not_copied():
    fused = compiled(lambda cache, position, new: cache.index_copy_(0, position, new).sum(0))
    cache, position, new = (x.to("anygfx") for x in (normal(512, 16), torch.tensor([3]), normal(1, 16)))
    start = torch.anygfx.memory_allocated()
    torch.anygfx.reset_peak_memory_stats()
    fused(cache, position, new)
    assert torch.anygfx.max_memory_allocated() - start < cache.nbytes / 4
    assert torch.equal(cache[3], new[0])


def test_results_have_the_strides_and_aliases_of_eager_mode():
    def function(x):
        doubled = x.t() * 2
        return x[1:].t(), doubled, doubled[2], doubled.clone(), x.view(torch.int32)[0]

    x = normal(4, 6).to("anygfx")
    with launches() as counts:
        got = compiled(function)(x)
    assert sum(counts) == 1
    for result, expected in zip(got, function(x.cpu()), strict=True):
        assert (result.stride(), result.storage_offset()) == (expected.stride(), expected.storage_offset())
        assert torch.equal(result.cpu(), expected)
    owners = [tensor.untyped_storage().data_ptr() for tensor in (x, *got)]
    assert [owners.index(owner) for owner in owners] == [0, 0, 2, 2, 4, 0]


def test_inputs_are_changed_in_place():
    def function(keys, values, position, new):
        keys.index_copy_(0, position, new * 2)
        values[1:3] += 1
        return keys.sum() + values.sum(), keys, values

    check(compiled(function), normal(5, 4), normal(6, 4), torch.tensor([3]), normal(1, 4))


def test_an_input_that_is_scattered_into_itself():
    function = compiled(lambda x, places: x.copy_(x.index_copy(0, places, x)))
    check(function, normal(5000), torch.arange(5000).flip(0))


def test_the_bits_of_a_computed_view_that_has_gaps():
    check(compiled(lambda x: (x * 2)[::4].view(torch.int32) + 1), normal(4000), tolerance=0)


def test_as_strided_counts_from_the_start_of_the_storage():
    function = compiled(lambda x: x.as_strided((3,), (1,), 0) * 2)
    check(lambda x: function(x[4:]), normal(12))


def test_comparisons_see_halves_as_they_are_stored():
    def function(x):
        scaled = x * 1.1
        return scaled == scaled.amax(1, keepdim=True), (x * 60000).isinf()

    check(compiled(function), normal(4, 9, dtype=torch.float16))
    check(with_gradients(compiled(lambda x: (x * 1.1).amax(1))), normal(4, 9, dtype=torch.float16))


def test_arguments_that_share_memory():
    def function(x, y):
        x.add_(1)
        return x * y

    check(lambda x: (compiled(function)(x[:4], x[2:]), x), normal(6))


def test_work_that_needs_real_tensors_runs_between_plans():
    def function(x, scale):
        y = x.sin() * scale.cpu().sqrt()
        kept = y[y > 0].sum()
        if kept > 0:
            y = y + y.cpu().mean().to(y.device)
        return y * kept

    check(with_gradients(compiled(function)), normal(5, 3), torch.tensor(4.0))


def test_an_operator_found_untraceable_splits_its_graph():
    def function(x):
        return (x + 1).view(torch.int16)[:, 1::2].float() * 2

    fused = compiled(function, fullgraph=True)
    for _ in range(2):
        check(fused, normal(3, 4))


def test_dynamic_lengths_need_one_graph():
    def function(x, y):
        joined = torch.cat([x, y]).view(x.shape[0] + y.shape[0], 2, -1).softmax(0) / x.shape[0]
        return F.layer_norm(F.linear(joined @ x[:, :4].t(), x[:, :4].t()), (4,))

    fused = with_gradients(compiled(function, dynamic=True, fullgraph=True))
    check(fused, normal(3, 8), normal(5, 8))
    with torch.compiler.set_stance("fail_on_recompile"):
        for length in (7, 9):
            check(fused, normal(length, 8), normal(length + 4, 8))


def test_a_growing_cache_traces_one_small_plan_for_all_layers():
    def decode(x, weight, *caches):
        for cache in caches:
            x = x @ weight
            x = torch.cat([cache, x]).softmax(0).amax(0, keepdim=True)
        return x @ weight

    def step(length):
        check(fused, normal(1, 8), normal(8, 8), *[normal(length, 8) + layer for layer in range(4)])

    fused = compiled(decode)
    step(2)
    step(3)
    with mock.patch.object(replay, "_plan", wraps=replay._plan) as planning:
        step(4)
    assert planning.call_count == 1


@pytest.mark.parametrize("recomputes", [False, True])
def test_dropout_is_seeded_and_its_gradient_has_the_same_mask(recomputes):
    def dropped(x):
        return F.dropout(x * x, 0.5).sin()

    fused = compiled(lambda x: checkpoint(dropped, x, use_reentrant=False) if recomputes else dropped(x))
    x = torch.full((40, 10), 0.5, device="anygfx", requires_grad=True)
    torch.manual_seed(1)
    first, second = fused(x), fused(x)
    torch.manual_seed(1)
    assert torch.equal(fused(x), first)
    assert not torch.equal(first, second)
    first.sum().backward()
    assert torch.equal(x.grad != 0, first != 0)
    assert 150 < first.count_nonzero() < 250


def test_a_long_plan_holds_only_what_it_still_needs():
    def function(x, weight):
        for _ in range(12):
            x = (x @ weight).tanh()
        return x.sum()

    x, weight = normal(256, 8).to("anygfx"), normal(8, 8).to("anygfx")
    fused, start = compiled(function), torch.anygfx.memory_allocated()
    torch.anygfx.reset_peak_memory_stats()
    fused(x, weight)
    assert torch.anygfx.max_memory_allocated() - start < 3 * x.nbytes

    weights = [weight.clone().requires_grad_() for _ in range(12)]
    x = normal(8, 8).to("anygfx")

    def layers(x, weights):
        for weight in weights:
            x = (x @ weight).tanh()
        return x

    result = compiled(layers)(x, weights)
    saved = torch.anygfx.memory_allocated()
    torch.anygfx.reset_peak_memory_stats()
    result.backward(x)
    assert torch.anygfx.max_memory_allocated() - saved < 6 * 512  # each gradient replaces a saved tensor


def test_a_model_on_the_cpu_runs_there_with_a_warning():
    model, x = nn.Linear(4, 3), normal(2, 4)
    with pytest.warns(anygfx.AnygfxWarning, match="model.to"):
        torch.testing.assert_close(torch.compile(model, backend="anygfx")(x), model(x))


@pytest.mark.slow
def test_the_backend_is_registered_without_importing_dynamo():
    program = """
import sys, torch, anygfx.torch
assert "torch._dynamo" not in sys.modules
assert "anygfx" in torch.compiler.list_backends()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_the_entry_point_names_the_backend():
    project = tomllib.loads((Path(__file__).parents[4] / "pyproject.toml").read_text())["project"]
    module, name = project["entry-points"]["torch_dynamo_backends"]["anygfx"].split(":")
    backend = getattr(__import__(module, fromlist=[name]), name)
    x = normal(3)
    torch.testing.assert_close(torch.compile(torch.cos, backend=backend)(x.to("anygfx")).cpu(), x.cos())
