import copy
import io
import weakref
from unittest import mock

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import anygfx  # noqa: E402
from anygfx.compute.frameworks.torch import quantization  # noqa: E402
from anygfx.compute.ops.plan import KernelSource  # noqa: E402
from anygfx.torch import QuantizedLinear, quantize  # noqa: E402

pytestmark = pytest.mark.usefixtures("device")


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(96, 40), nn.ReLU(), nn.Linear(40, 7, bias=False))


def unpacked(model):
    """The same network on the CPU, with the weights that the codes stand for."""
    plain = network()
    for layer, quantized in zip(plain[::2], model[::2], strict=True):
        layer.weight.data = quantized.weight.cpu()
    return plain


def quantized_names(model):
    return [name for name, layer in model.named_modules() if isinstance(layer, QuantizedLinear)]


@pytest.mark.parametrize("rows", [(), (2, 3), (20,), (0,)])
def test_results_and_gradients_are_those_of_the_unpacked_weights(device, rows):
    model = quantize(network(), group_size=32)
    results = []
    for net, place in (model, device), (unpacked(model), "cpu"):
        x = torch.randn(*rows, 96, generator=torch.Generator().manual_seed(1)).to(place).requires_grad_()
        y = net(x)
        y.square().sum().backward()
        results.append([tensor.cpu() for tensor in (y, x.grad, net[0].bias.grad)])
    torch.testing.assert_close(*results)


def test_a_second_derivative(device):
    model, x, results = quantize(network(), group_size=32), torch.randn(3, 96), []
    for net, place in (model, device), (unpacked(model), "cpu"):
        given = x.to(place, copy=True).requires_grad_()
        (slope,) = torch.autograd.grad(net(given).square().sum(), given, create_graph=True)
        results.append(torch.autograd.grad(slope.square().sum(), given)[0].cpu())
    torch.testing.assert_close(*results)


def test_autocast(device):
    model, x = quantize(network(), group_size=32), torch.randn(1, 96).to(device).requires_grad_()
    with torch.autocast("anygfx", torch.bfloat16):
        y = model(x)
    y.sum().backward()
    assert (y.dtype, x.grad.dtype) == (torch.bfloat16, torch.float32)
    torch.testing.assert_close(y.cpu().float(), model(x).cpu(), atol=0.01, rtol=0.01)


@pytest.mark.slow
def test_it_compiles_as_one_graph(device):
    model, results = quantize(network(), group_size=32), []
    compiled = torch.compile(model, backend="anygfx", fullgraph=True, dynamic=True)
    for rows in 3, 20:
        x = torch.randn(rows, 96).to(device).requires_grad_()
        for net in model, compiled:
            y = net(x)
            results.append([y.cpu(), torch.autograd.grad(y.square().sum(), x)[0].cpu()])
        torch.testing.assert_close(*results[-2:])


def test_tied_weights_stay_tied():
    model = nn.ModuleDict({"words": nn.Embedding(40, 96)})
    model.update({name: nn.Linear(96, 40) for name in ("head", "first", "second")})
    model.head.weight, model.second.weight = model.words.weight, model.first.weight
    quantize(model, group_size=32)
    assert quantized_names(model) == ["first", "second"]
    assert model.head.weight is model.words.weight
    assert model.first.codes is model.second.codes


@pytest.mark.parametrize(
    ("skip", "quantized"), [("0", ["a.2", "b.2"]), (["a.2", "b"], ["a.0"]), ("*.2", ["a.0", "b.0"])], ids=str
)
def test_skipped_layers(skip, quantized):
    with torch.device("meta"):
        model = nn.ModuleDict({"a": network(), "b": network()})
    assert quantized_names(quantize(model, skip=skip)) == quantized


def test_a_subclass_is_left_with_a_warning():
    with pytest.warns(anygfx.AnygfxWarning, match="out_proj .*may compute otherwise"):
        model = quantize(nn.MultiheadAttention(32, 2))
    assert quantized_names(model) == []


def test_each_weight_is_freed_before_the_next_is_quantised():
    model, alive = network(), []
    weights, original = [weakref.ref(layer.weight) for layer in model[::2]], quantization._quantized

    def counting(*arguments):
        alive.append(sum(weight() is not None for weight in weights))
        return original(*arguments)

    with mock.patch.object(quantization, "_quantized", counting):
        quantize(model, group_size=32)
    assert alive == [2, 1]


def test_a_saved_model_loads_into_a_skeleton(device):
    model, file, x = quantize(network(), group_size=32), io.BytesIO(), torch.randn(1, 96).to(device)
    torch.save(model.state_dict(), file)
    with torch.device("meta"):
        loaded = quantize(network(), group_size=32)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), "cpu"), assign=True)
    assert torch.equal(loaded.to(device)(x), model(x))
    assert torch.equal(copy.deepcopy(model)(x), model(x))


def test_format_1_keeps_its_meaning(device):
    state = {
        "codes": torch.tensor([[0x75316420, 0, 0, 0xF << 16]], dtype=torch.int32),
        "scales": torch.tensor([[0.5]]),
        "zeros": torch.tensor([[2]], dtype=torch.uint8),
        "format": torch.tensor([1, 4, 32, 26], dtype=torch.int32),
    }
    layer = quantize(nn.Linear(26, 1, bias=False), group_size=32)
    layer.load_state_dict(state)
    assert layer.weight.cpu().tolist() == [[0.5 * (code - 2) for code in [*range(8), *[0] * 17, 15]]]


@pytest.mark.parametrize(("field", "value", "advice"), [(0, 2, "upgrade anygfx"), (2, 64, "same options")])
def test_another_format_is_refused(field, value, advice):
    model = quantize(network(), group_size=32)
    state = model.state_dict()
    state["0.format"][field] = value
    with pytest.raises(RuntimeError, match=advice):
        model.load_state_dict(state)


def test_bad_input(device):
    with pytest.raises(anygfx.Error, match="skip has 'lm_head'"):
        quantize(network(), skip="lm_head")
    model = quantize(network(), group_size=32)
    with pytest.raises(anygfx.Error, match="a last axis of 96"):
        model(torch.empty(1, 95, device=device))
    with pytest.raises(anygfx.Error, match="input is on cpu"):
        model(torch.empty(1, 96))


@pytest.mark.slow
def test_gpt2_generates_as_its_unpacked_weights_do_and_soon_compiles_nothing(device):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "n_embd": 32, "n_layer": 1, "n_head": 2, "initializer_range": 0.3}
    plain = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=None))
    model, prompt = quantize(copy.deepcopy(plain.eval()), 8), torch.tensor([[5, 9, 2]])
    assert len(quantized_names(model)) == 4
    for name in quantized_names(model):
        weight, restored = plain.get_submodule(name).weight, model.get_submodule(name).weight.cpu()
        torch.testing.assert_close(restored, weight.data, atol=0.01, rtol=0)
        weight.data = restored
    model.generate(prompt.to(device), max_new_tokens=4)
    with mock.patch.object(KernelSource, "built_by", side_effect=AssertionError("a kernel was compiled")):
        tokens = model.generate(prompt.to(device), max_new_tokens=20)
    assert tokens.tolist() == plain.generate(prompt, max_new_tokens=20).tolist()
