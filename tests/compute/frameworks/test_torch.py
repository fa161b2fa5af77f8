"""Converted layers against PyTorch's own in float64."""

import copy
import io
import os
import warnings

import pytest

import anygfx

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

import anygfx.torch  # noqa: E402
from anygfx.compute.frameworks.devices import device_label  # noqa: E402
from anygfx.compute.frameworks.torch import placement  # noqa: E402
from anygfx.compute.ops.opinfo import operations  # noqa: E402

ops = torch.ops.anygfx
long_test = pytest.mark.skipif(not os.environ.get("ANYGFX_TEST_ALL"), reason="long: set ANYGFX_TEST_ALL=1")


@pytest.fixture
def home(gpu):
    """Where the tensors lie."""
    torch.manual_seed(0)
    if gpu.is_virtual or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", int(str(gpu).partition(":")[2]))


def small_network():
    """Its layers' shapes recur in the tests, so that they share kernels."""
    return nn.Sequential(
        nn.Conv2d(4, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.Flatten(),
        nn.Linear(144, 8),
    )


IMAGES = (4, 4, 6, 6)


def one_step(model, x):
    """All that a training step computes or changes."""
    x = x.detach().requires_grad_()
    y = model(x)
    y.backward(torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y))
    gradients = {f"grad {name}": each.grad for name, each in model.named_parameters() if each.requires_grad}
    return {"y": y.detach(), "grad x": x.grad, **gradients, **dict(model.named_buffers())}


def assert_near(results, expected, tolerance=2e-5):
    assert results.keys() == expected.keys()
    for name, result in results.items():
        reference = expected[name].cpu().double()
        assert result.shape == reference.shape, name
        assert (result.cpu().double() - reference).norm() <= tolerance * max(reference.norm(), 1), name


def assert_matches_pytorch(model, x, gpu, home, tolerance=2e-5):
    with torch.no_grad():
        for each in (*model.parameters(), *model.buffers()):
            if each.is_floating_point():
                each += torch.rand_like(each) / 4
    reference, converted = copy.deepcopy(model).double(), anygfx.torch.convert(model.to(home), gpu)
    for scale in (
        1,
        -0.5,
        1.5,
        0.75,
    ):  # a first call is checked, a second recorded, and the others repeat that
        expected, results = one_step(reference, x.double() * scale), one_step(converted, x.to(home) * scale)
        assert_near(results, expected, tolerance)
    return results


LAYERS = {
    "linear": (lambda: nn.Linear(144, 8), (4, 144)),
    "linear of sequences": (lambda: nn.Linear(144, 8, bias=False), (2, 2, 144)),
    "linear of a vector": (lambda: nn.Linear(144, 8), (144,)),
    "conv1d, same with an even filter": (lambda: nn.Conv1d(2, 3, 4, padding="same", dilation=3), (2, 2, 11)),
    "conv2d, strided groups": (lambda: nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), groups=2), IMAGES),
    "conv3d, unbatched": (lambda: nn.Conv3d(2, 3, 2, padding="valid", bias=False), (2, 3, 4, 5)),
    "batch norm": (lambda: nn.BatchNorm2d(4), IMAGES),
    "batch norm in evaluation": (lambda: nn.BatchNorm2d(4).eval(), IMAGES),
    "cumulative batch norm": (lambda: nn.BatchNorm1d(4, momentum=None, affine=False), (4, 4, 36)),
    "untracked batch norm": (lambda: nn.BatchNorm3d(4, track_running_stats=False).eval(), (4, 4, 1, 6, 6)),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_matches_pytorch(name, gpu, home):
    make, shape = LAYERS[name]
    assert_matches_pytorch(make(), torch.randn(shape), gpu, home)


def test_channels_last_stays_so(gpu, home):
    model = small_network()[:2].to(memory_format=torch.channels_last)
    x = torch.randn(IMAGES).to(memory_format=torch.channels_last)
    assert assert_matches_pytorch(model, x, gpu, home, 1e-4)["y"].stride() == x.stride()


def test_cudnn_benchmark_asks_for_a_search(gpu, home, monkeypatch, tmp_path):
    monkeypatch.setenv("ANYGFX_TUNING_DIR", str(tmp_path))
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    layer, x = nn.Conv1d(2, 2, 2, groups=2).to(home), torch.randn(1, 2, 7, device=home)
    expected = layer(x)
    for _ in range(3):
        assert_near({"y": anygfx.torch.convert(layer, gpu)(x)}, {"y": expected})
    assert list(tmp_path.iterdir())


def test_a_plain_step_skips_the_dispatcher(gpu, home, monkeypatch):
    model, x = anygfx.torch.convert(small_network().to(home), gpu), torch.randn(IMAGES, device=home)
    called, dispatch = [], torch._ops.OpOverload.__call__
    monkeypatch.setattr(
        torch._ops.OpOverload,
        "__call__",
        lambda op, *given, **named: called.append(op) or dispatch(op, *given, **named),
    )
    one_step(model, x)
    assert not called
    assert "anygfx.convolution" in make_fx(model[0])(x).code
    assert called


def test_a_repeated_call_tells_its_operands_apart(gpu, home):
    x, weight = torch.randn(2, 8, 8, device=home)
    for first, second in [(x, x)] * 3 + [(x, weight)] * 3 + [(x, x), (weight, x), (x.T, weight)]:
        assert_near({"y": ops.linear(first, second, None, device_label(gpu))}, {"y": first @ second.T})


def test_modes_and_lazy_bits_still_act_on_a_repeated_call(gpu, home):
    layer, seen = anygfx.torch.convert(nn.Linear(8, 8, bias=False).to(home), gpu), []
    x = torch.randn(8, 8, device=home)

    class Watching(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op)
            return op(*args, **(kwargs or {}))

    def gradient(y, seed):
        return torch.autograd.grad(y, layer.weight, seed)[0]

    for _ in range(3):
        y, expected = layer(x), gradient(layer(x), x)
    assert torch.equal(layer(torch._neg_view(x)), -y)
    assert torch.equal(gradient(layer(x), torch._neg_view(x)), -expected)
    with torch.autograd.graph.saved_tensors_hooks(torch.neg, torch._neg_view):
        assert torch.equal(gradient(layer(x), x), expected)
    with Watching():
        gradient(y, layer(x).detach())
    assert seen.count(ops.linear.default) == 2


def test_an_empty_batch(gpu, home):
    model = anygfx.torch.convert(small_network().to(home), gpu)
    results = one_step(model, torch.randn(0, *IMAGES[1:], device=home))
    assert results["y"].shape == (0, 8)
    assert not any(each.grad.any() for each in model.parameters())


def test_the_work_is_done_by_the_device(virtual_gpu):
    model = anygfx.torch.convert(small_network(), virtual_gpu)
    before = virtual_gpu.counts
    with torch.profiler.profile() as profile:
        one_step(model, torch.randn(IMAGES))
    called = {event.name for event in profile.events()}
    assert virtual_gpu.counts != before
    assert {"anygfx::convolution_backward_weight", "anygfx::batch_norm_backward", "anygfx::linear"} <= called
    assert not [
        name
        for name in called
        if name.startswith("aten::") and any(map(name.count, ("conv", "mm", "batch_norm", "sum")))
    ]


@pytest.mark.filterwarnings("ignore:the tensors are on the CPU")
def test_cpu_tensors_are_copied_to_a_real_gpu(gpu, monkeypatch):
    if gpu.is_virtual:
        monkeypatch.setattr(placement, "_for_cpu_tensors", placement.Copied)
    torch.manual_seed(0)
    assert_matches_pytorch(small_network(), torch.randn(IMAGES), gpu, "cpu", 1e-4)


def test_second_derivatives(gpu, home):
    def penalty_gradients(model, x):
        (slope,) = torch.autograd.grad(model(x.requires_grad_()).square().sum(), x, create_graph=True)
        slope.square().sum().backward()
        return {name: each.grad for name, each in model.named_parameters()}

    model, x = small_network(), torch.randn(IMAGES)
    without_norm = nn.Sequential(model[0], *model[3:])
    expected = penalty_gradients(copy.deepcopy(without_norm).double(), x.double())
    anygfx.torch.convert(model.to(home), gpu)
    assert_near(penalty_gradients(without_norm, x.to(home)), expected, 1e-4)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        penalty_gradients(model, x.to(home))


def test_activation_checkpointing(gpu, home):
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return torch.utils.checkpoint.checkpoint(super().forward, x, use_reentrant=False)

    assert_matches_pytorch(Checkpointed(*small_network()), torch.randn(IMAGES), gpu, home, 1e-4)


def test_autocast(gpu, home):
    model, x = small_network().to(home), torch.randn(IMAGES, device=home)
    reference = copy.deepcopy(model)
    with torch.autocast(home.type, torch.float16):
        expected, results = one_step(reference, x), one_step(anygfx.torch.convert(model, gpu), x)
    assert [each.dtype for each in results.values()] == [each.dtype for each in expected.values()]
    assert_near(results, expected, 2e-2)


# Operators


def operator_samples(device):
    def tensor(*shape, grad=True):
        return (torch.rand(shape, device=device) + 0.5).requires_grad_(grad)

    images, weight, settings = tensor(*IMAGES), tensor(4, 4, 3, 3), ([1, 1], [1, 1, 1, 1], [1, 1], 1)
    norm = (images, tensor(4), tensor(4), tensor(4, grad=False), tensor(4, grad=False))
    return {
        "linear": (tensor(4, 144), tensor(8, 144), tensor(8)),
        "channel_sum": (images,),
        "convolution": (images, weight, tensor(4), *settings),
        "convolution_backward_input": (images, weight, list(IMAGES), *settings),
        "convolution_backward_weight": (images, tensor(*IMAGES), [4, 4, 3, 3], *settings),
        "batch_norm_training": (*norm, 0.1, 1e-5),
        "batch_norm_inference": (*norm, 1e-5),
        "batch_norm_backward": (
            *[each.detach() for each in (tensor(*IMAGES), *norm[:2], *norm[3:])],
            True,
            1e-5,
        ),
    }


def test_every_operator_has_a_sample():
    registered = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("anygfx::")}
    # The device's private operators have tests of their own, and declared functions register at first use.
    others = {
        name
        for name in registered
        if name.startswith("anygfx::_") or name.removeprefix("anygfx::") in anygfx.__all__
    }
    sampled = {f"anygfx::{name}" for name in operator_samples("cpu")}
    assert sampled <= registered <= sampled | others


@pytest.mark.parametrize("name", operator_samples("cpu"))
def test_opcheck(name, gpu, home):
    verdicts = torch.library.opcheck(getattr(ops, name), (*operator_samples(home)[name], device_label(gpu)))
    assert set(verdicts.values()) == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=long_test)])
def test_a_converted_model_compiles_to_one_graph(backend, gpu, home):
    model = anygfx.torch.convert(small_network().to(home), gpu)
    twin = copy.deepcopy(model)
    twin.compile(backend=backend, fullgraph=True)
    for batch in (4, 8):  # the second is traced with a symbolic length
        x = torch.randn(batch, *IMAGES[1:], device=home)
        assert_near(one_step(twin, x), one_step(model, x))


# Conversion


def test_parameters_hooks_and_keys_are_kept(gpu, home):
    model, calls = small_network().to(home), []
    model[0].register_forward_hook(lambda *_: calls.append("hook"))
    parameters, keys = list(map(id, model.parameters())), list(model.state_dict())
    with warnings.catch_warnings(action="error"):
        assert anygfx.torch.convert(model, gpu) is model
    model(torch.randn(IMAGES, device=home))
    assert (list(map(id, model.parameters())), list(model.state_dict()), calls) == (
        parameters,
        keys,
        ["hook"],
    )
    assert isinstance(model[0], nn.Conv2d)
    assert anygfx.torch.report(model).converted == ("0", "1", "4")
    assert list(anygfx.torch.report(model).left_alone) == ["2", "3"]


def test_a_saved_model_keeps_its_device(virtual_gpu):
    file = io.BytesIO()
    torch.save(anygfx.torch.convert(nn.Linear(144, 8), virtual_gpu), file)
    before = virtual_gpu.counts
    torch.load(io.BytesIO(file.getvalue()), weights_only=False)(torch.randn(4, 144))
    assert virtual_gpu.counts != before


def test_what_is_left_alone_is_reported(gpu):
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    patched = nn.Linear(2, 2)
    patched.forward = torch.neg
    layers = {
        "transposed": nn.ConvTranspose2d(2, 2, 3),
        "subclass": Doubled(2, 2),
        "lazy": nn.LazyLinear(2),
        "complex": nn.Linear(2, 2, dtype=torch.complex64),
        "synchronized": nn.SyncBatchNorm(2),
        "patched": patched,
    }
    model, kinds = nn.ModuleDict(layers), list(map(type, layers.values()))
    with pytest.warns(anygfx.AnygfxWarning) as caught:
        anygfx.torch.convert(model, gpu)
    assert list(map(type, model.values())) == kinds
    assert list(anygfx.torch.report(model).left_alone) == list(layers)
    assert all(f"Left to PyTorch: {name} (" in str(caught[0].message) for name in layers)


def test_a_parent_that_may_skip_its_layers_is_reported(gpu):
    with pytest.warns(anygfx.AnygfxWarning, match="the model itself .* fused kernel"):
        model = anygfx.torch.convert(nn.TransformerEncoderLayer(4, 2, 4), gpu)
    assert anygfx.torch.report(model).converted == ("linear1", "linear2")


def test_other_padding_is_left_to_pytorch_and_reported(gpu, home):
    layer = nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect")
    with pytest.warns(anygfx.AnygfxWarning, match="padding_mode 'reflect'"):
        assert_matches_pytorch(layer, torch.randn(IMAGES), gpu, home)


@pytest.mark.parametrize(
    ("layer", "x", "message"),
    [
        (nn.Linear(3, 2), torch.ones(2, 4), r"x has shape \(2, 4\)"),
        (nn.Linear(3, 2), torch.ones(2, 3, dtype=torch.float64), "dtype"),
        (nn.Linear(3, 2), torch.ones(2, 3, dtype=torch.int64), "dtype torch.int64"),
        (nn.Conv2d(3, 2, 3), torch.ones(1, 4, 5, 5), "expected a weight of shape"),
        (nn.Conv2d(3, 2, 3), torch.ones(1, 3, 2, 5), "filter 3 wide"),
        (nn.Conv2d(3, 2, 3), torch.ones(3, 5), "expected 4 axes"),
        (nn.BatchNorm1d(3), torch.ones(2, 4), "has shape"),
        (nn.BatchNorm1d(3), torch.ones(1, 3), "more than 1 value per channel"),
    ],
)
def test_bad_input_is_refused(layer, x, message, gpu, home):
    with pytest.raises(anygfx.Error, match=message):
        anygfx.torch.convert(layer.to(home), gpu)(x.to(home))


def test_bad_arguments_change_nothing():
    layer = nn.Linear(2, 2)
    with pytest.raises(ValueError, match="not known"):
        anygfx.torch.convert(layer, "radeon")
    with pytest.raises(TypeError, match="Module"):
        anygfx.torch.convert(layer.state_dict())
    assert type(layer) is nn.Linear


# Tensors on a real GPU


@pytest.fixture
def on_gpu(real_gpu, home):
    if home.type != "cuda":
        pytest.skip("needs a PyTorch that can use the GPU")
    return anygfx.torch.convert(small_network().to(home))


def test_kernels_run_on_the_current_stream(on_gpu, home):
    x, late = torch.randn(IMAGES, device=home), torch.zeros(IMAGES, device=home)
    expected = one_step(copy.deepcopy(on_gpu), x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        one_step(
            copy.deepcopy(on_gpu), x
        )  # fills this stream's pool, since a new block would wait for the GPU
        torch.cuda._sleep(200_000_000)
        results = one_step(on_gpu, late.copy_(x))
    torch.cuda.synchronize()
    assert_near(results, expected, 0)


def test_a_step_can_be_captured_in_a_graph(on_gpu, real_gpu, home):
    x, graph = torch.zeros(IMAGES, device=home), torch.cuda.CUDAGraph()
    copy.deepcopy(on_gpu)(x).square().sum().backward()  # loads the kernels
    twin = copy.deepcopy(on_gpu)
    with torch.cuda.graph(graph):
        on_gpu(x).square().sum().backward()
    twin(x.normal_()).square().sum().backward()
    graph.replay()
    assert_near(
        *[{name: each.grad for name, each in model.named_parameters()} for model in (on_gpu, twin)], 0
    )


def test_tensors_on_two_devices_are_refused(on_gpu, home):
    with pytest.raises(ValueError, match="expected all on one device"):
        on_gpu[4].cpu()(torch.ones(4, 144, device=home))


def test_every_declared_function_of_arrays_is_an_operator():
    names = {function.__name__ for op in operations() for function in op.functions}
    take_no_array = {"arange", "broadcast_shapes", "eye", "fftfreq", "linspace", "ones", "rfftfreq"}
    take_any_number = {"broadcast_arrays", "concat", "meshgrid", "stack"}
    absent = {name for name in names if not hasattr(ops, name)}
    assert absent == {"csr", "find_conv"} | take_no_array | take_any_number
    assert not hasattr(ops, "unheard_of")


def test_declared_functions_take_tensors_and_options(gpu, home):
    x, on = torch.arange(6.0, device=home).reshape(2, 3), {"device": device_label(gpu)}
    assert ops.sum(x.T, 1, True, **on).tolist() == [[3], [5], [7]]
    assert ops.sum(x, [0, 1], **on).tolist() == 15
    assert torch.equal(ops.astype(x, torch.bfloat16, **on), x.bfloat16())
    assert ops.less(x[:0], x[:0], **on).dtype == torch.bool
    (total,) = ops.reduce(x.requires_grad_(), "sum", [0, 1], **on)
    with pytest.raises(NotImplementedError, match="reduce has no gradient"):
        total.backward()
    with pytest.raises(ValueError, match="running_mean is read-only"):
        ops.batch_norm(x, x[0].clone(), x[1].clone(), training=True, **on)


def test_compile_runs_a_declared_function_outside_its_graph(gpu, home):
    label = device_label(gpu)
    compiled = torch.compile(lambda x: ops.negative(x + 1, label) * 2, backend="eager")
    assert compiled(torch.ones(2, device=home)).tolist() == [-4, -4]
