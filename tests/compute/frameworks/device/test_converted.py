import copy

import pytest

torch = pytest.importorskip("torch")

import anygfx.torch  # noqa: E402


def test_converted_layers_train_on_the_devices_tensors(device):
    torch.manual_seed(0)
    reference = torch.nn.Sequential(torch.nn.Linear(6, 4), torch.nn.BatchNorm1d(4, track_running_stats=False))
    model = anygfx.torch.convert(copy.deepcopy(reference), "anygfx").to(device)
    x, weights = torch.randn(5, 6), torch.randn(5, 4)
    ours, theirs = (
        torch.autograd.grad((layers(x.to(home)).cpu() * weights).sum(), layers[0].weight)[0]
        for layers, home in ((model, device), (reference, "cpu"))
    )
    assert ours.device == device
    torch.testing.assert_close(ours.cpu(), theirs, rtol=1e-3, atol=1e-4)
    with pytest.raises(ValueError, match="one device"):
        model.cpu()(x.to(device))


def test_declared_operators_take_the_devices_tensors(device):
    result = torch.ops.anygfx.cumulative_sum(torch.arange(4.0).to(device))
    assert (result.device, result.tolist()) == (device, [0, 1, 3, 6])


def test_dynamo_does_not_trace_the_kernels(device):
    graphs = []
    torch.compiler.reset()

    def record(graph, inputs):
        graphs.append(graph)
        return graph

    def eagerly(x):
        return x.t().cpu()

    outer = torch.compiler.disable(eagerly, recursive=False)
    assert torch.compile(lambda x: outer(x), backend=record)(torch.ones(1, 2).to(device)).tolist() == [
        [1],
        [1],
    ]
    assert not graphs
    assert not [
        code
        for code in torch._dynamo.utils.orig_code_map.values.values()
        if "anygfx/compute" in code.co_filename
    ]


def frames_that_dynamo_took(function, *arguments):
    """Of ours, when a compiled function leaves `function` to run eagerly again and again."""
    torch.compiler.reset()
    outer = torch.compiler.disable(function, recursive=False)
    for _ in range(4):
        torch.compile(lambda *given: outer(*given), backend="eager")(*arguments)
    taken = torch._dynamo.utils.orig_code_map.values.values()
    return {code.co_name for code in taken if "anygfx/compute" in code.co_filename}


def test_dynamo_does_not_trace_what_c_calls_back(device):
    assert not frames_that_dynamo_took(lambda: torch.rand(3, device=device).ndim)


def test_dynamo_does_not_trace_a_converted_layers_backward(device):
    layer = anygfx.torch.convert(torch.nn.Linear(4, 4), "anygfx").to(device)
    loss = layer(torch.ones(2, 4).to(device)).sum()
    assert "backward" not in frames_that_dynamo_took(lambda: loss.backward(retain_graph=True))
