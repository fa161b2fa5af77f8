import copy
from functools import partial

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("device")

import torch.nn.functional as F  # noqa: E402
from compute.frameworks.aten.against_cpu import check, launches, normal, with_gradients  # noqa: E402
from torch.nn.attention import SDPBackend, sdpa_kernel  # noqa: E402

attend = F.scaled_dot_product_attention


def operands(*shapes, dtype=torch.float32):
    """Different values, even where the shapes are the same."""
    return [normal(place + 1, *shape, dtype=dtype)[place] for place, shape in enumerate(shapes)]


def on_device(*shapes, requires_grad=False):
    return [x.to("anygfx").requires_grad_(requires_grad) for x in operands(*shapes)]


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ([(2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 8)], {"is_causal": True}),
        ([(5, 8), (7, 8), (7, 8)], {"scale": -0.3}),
        ([(3, 5, 8), (3, 7, 8), (3, 7, 8)], {}),
        ([(2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8)], {"enable_gqa": True}),
        ([(2, 4, 5, 8), (2, 2, 7, 8), (2, 1, 7, 8)], {"enable_gqa": True}),
        ([(2, 4, 5, 8), (1, 1, 7, 8), (1, 1, 7, 8)], {}),
        ([(2, 1, 5, 8), (3, 7, 8), (7, 8)], {}),
        ([(2, 3, 0, 8), (2, 3, 7, 8), (2, 3, 7, 8)], {}),
        ([(2, 3, 5, 8), (2, 3, 0, 8), (2, 3, 0, 8)], {}),
        pytest.param([(2, 2, 3, 5, 8), (2, 2, 3, 7, 8), (2, 2, 3, 7, 4)], {}, marks=pytest.mark.slow),
        pytest.param([(1, 2, 3, 260), (1, 2, 4, 260), (1, 2, 4, 260)], {}, marks=pytest.mark.slow),
    ],
)
def test_results_and_gradients_are_the_cpus(shapes, options):
    check(with_gradients(partial(attend, **options)), *operands(*shapes))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.bool, torch.float32])
def test_a_mask_broadcasts_and_a_row_that_it_hides_is_zero(dtype):
    *inputs, mask = operands((2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 8), (3, 5, 7))
    mask[:, 1] = -torch.inf
    out, _ = check(with_gradients(attend), *inputs, mask > -1 if dtype == torch.bool else mask)
    assert not out.cpu()[:, :, 1].any()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_a_projections_views_take_one_kernel_and_give_a_view(mode):
    (packed,) = on_device((2, 5, 3, 4, 8), requires_grad=True)
    with mode():
        query, key, value = packed.permute(2, 0, 3, 1, 4)
        with launches() as counts:
            out = attend(query, key, value)
    assert counts == [1]
    assert out.transpose(1, 2).is_contiguous()


@pytest.mark.parametrize(
    ("shapes", "changes"),
    [
        ([(8,), (7, 8), (7, 8)], {}),
        ([(5, 8), (7, 4), (7, 8)], {}),
        ([(5, 8), (7, 8), (6, 8)], {}),
        ([(2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8)], {}),
        ([(2, 4, 5, 8), (2, 3, 7, 8), (2, 3, 7, 8)], {"enable_gqa": True}),
        ([(5, 8)] * 3, {"attn_mask": torch.zeros(5, 6)}),
        ([(5, 8)] * 3, {"attn_mask": torch.zeros(5, 5, dtype=torch.int32)}),
        ([(5, 8)] * 3, {"value": torch.zeros(5, 8, dtype=torch.float16)}),
        ([(5, 8)] * 3, {"dropout_p": 1.5}),
    ],
)
def test_bad_input_raises_as_on_the_cpu(shapes, changes):
    arguments = dict(zip(("query", "key", "value"), operands(*shapes), strict=True)) | changes
    for place in "cpu", "anygfx":
        with pytest.raises(RuntimeError):
            attend(**{name: x.to(place) if torch.is_tensor(x) else x for name, x in arguments.items()})


@pytest.mark.parametrize("stray", ["query", "value", "attn_mask"])
def test_operands_on_two_devices_are_refused(stray):
    arguments = dict(zip(("query", "key", "value", "attn_mask"), on_device(*[(8, 8)] * 4), strict=True))
    with pytest.raises(RuntimeError, match="same device"):
        attend(**arguments | {stray: arguments[stray].cpu()})


@pytest.mark.slow
def test_dropout_follows_the_seed_and_the_gradient_follows_dropout():
    query, key, grad_out = on_device((2, 40, 8), (2, 8, 8), (2, 40, 8))
    one_hot = torch.eye(8).expand(2, 8, 8).to("anygfx").requires_grad_()
    torch.manual_seed(5)
    dropped, other = (attend(query, key, one_hot, dropout_p=0.25) for _ in range(2))
    torch.manual_seed(5)
    with torch.no_grad():
        again = attend(query, key, one_hot, dropout_p=0.25).cpu()
    assert torch.equal(dropped.cpu(), again)
    assert not torch.equal(other.cpu(), again)

    weights = attend(query, key, one_hot).cpu()
    torch.testing.assert_close(again, torch.where(again > 0, weights / 0.75, 0))
    assert 0.18 < (again == 0).float().mean() < 0.32
    for create_graph in True, False:
        (gradient,) = torch.autograd.grad(dropped, one_hot, grad_out, create_graph=create_graph)
        torch.testing.assert_close(gradient.cpu(), again.mT @ grad_out.cpu())


@pytest.mark.slow
def test_second_derivatives_are_the_cpus():
    def penalty(x, mask):
        with sdpa_kernel(SDPBackend.MATH if x.is_cpu else SDPBackend.FLASH_ATTENTION):
            out = attend(x, x[:, :2], x[:, 2:], mask, enable_gqa=True)
        return torch.autograd.grad(out.square().sum(), x, create_graph=True)[0]

    check(with_gradients(penalty), *operands((1, 4, 5, 8), (5, 5)))


@pytest.mark.slow
def test_forward_mode_and_function_transforms_are_the_cpus():
    def derivatives(x, tangent):
        with sdpa_kernel(SDPBackend.MATH if x.is_cpu else SDPBackend.FLASH_ATTENTION):
            with torch.autograd.forward_ad.dual_level():
                out = attend(*[torch.autograd.forward_ad.make_dual(x, tangent)] * 3)
                along_tangent = torch.autograd.forward_ad.unpack_dual(out).tangent
            return along_tangent, torch.func.grad(lambda x: attend(x, x, x).sum())(x)

    check(derivatives, *operands((2, 5, 8), (2, 5, 8)))


@pytest.mark.slow
def test_autocast_runs_in_16_bits():
    inputs = on_device(*[(1, 2, 20, 16)] * 3, requires_grad=True)
    with torch.autocast("anygfx", torch.float16):
        out = attend(*inputs)
    assert out.dtype == torch.float16
    torch.testing.assert_close(out.cpu().float(), attend(*(x.cpu() for x in inputs)), atol=4e-3, rtol=4e-3)
    assert torch.autograd.grad(out, inputs[0], out)[0].dtype == torch.float32


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_graph_has_the_two_operators(dynamic):
    from torch._dynamo.backends.common import aot_autograd

    called = []

    def record(graph, _):
        called.extend(str(node.target) for node in graph.graph.nodes if "attention" in str(node.target))
        return torch._functorch.aot_autograd.make_boxed_func(graph)

    def layer(packed):
        return attend(*packed.permute(2, 0, 3, 1, 4), is_causal=True).transpose(1, 2).flatten(2)

    torch._dynamo.reset()
    compiled = torch.compile(layer, backend=aot_autograd(fw_compiler=record), fullgraph=True, dynamic=dynamic)
    (packed,) = operands((2, 5, 3, 4, 8))
    check(with_gradients(lambda x: layer(x) if x.is_cpu else compiled(x)), packed)
    assert called == ["anygfx._flash_attention.default", "anygfx._flash_attention_backward.default"]
    with torch.inference_mode():
        check(lambda x: layer(x) if x.is_cpu else compiled(x), packed)
    assert called[2:] == ["anygfx._flash_attention.default"]


@pytest.mark.slow
@pytest.mark.parametrize("norm_first", [False, True])
def test_pytorchs_own_layers_run_in_inference(norm_first):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, norm_first=norm_first)
    encoder = torch.nn.TransformerEncoder(layer, 1, enable_nested_tensor=not norm_first).eval()
    encoders = {"cpu": encoder, "anygfx": copy.deepcopy(encoder).to("anygfx")}

    @torch.no_grad()
    def encode(x, padding):
        encoder = encoders[x.device.type]
        encoded = encoder(x, src_key_padding_mask=padding).masked_fill(padding[..., None], 0)
        return encoded, encoder.layers[0].self_attn(x, x, x, key_padding_mask=padding)

    check(encode, normal(2, 5, 16), torch.arange(5) >= torch.tensor([[5], [3]]))
