from unittest import mock

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("device")

from compute.frameworks.aten.against_cpu import check, launches, normal  # noqa: E402
from torch.optim import SGD, Adam, AdamW, RMSprop  # noqa: E402

from anygfx.compute.frameworks.torch.aten.replay import Replay  # noqa: E402

SHAPES = [(5, 7), (7,), (), (0, 3), (2, 3, 4), (1030,), (5, 7), (3,), (9, 2), (64,)]


def tensors(scale=1):
    return [normal(*shape) * scale for shape in SHAPES]


def trained(kind, options, steps=3, scaler=None):
    def train(parameters):
        parameters = [parameter.requires_grad_() for parameter in parameters]
        optimizer = kind(parameters, **options)
        scaling = torch.amp.GradScaler(parameters[0].device.type, **scaler or {"enabled": False})
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = 0.1 / (step + 1)
            loss = sum((parameter * parameter).sum() for parameter in parameters)
            scaling.scale(loss).backward()
            if scaler and step == 1:
                parameters[1].grad[3] = torch.inf
            scaling.step(optimizer)
            scaling.update()
            optimizer.zero_grad()
        return parameters, scaling.get_scale()

    return train


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (AdamW, {}),
        (AdamW, {"fused": True}),
        (Adam, {"fused": True, "amsgrad": True, "maximize": True, "weight_decay": 0.1}),
        (SGD, {"momentum": 0.9, "weight_decay": 0.1, "nesterov": True}),
        (SGD, {"fused": True, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
        (SGD, {"fused": True}),
        (RMSprop, {"centered": True, "momentum": 0.5}),
    ],
)
def test_steps_follow_the_cpu(kind, options):
    check(trained(kind, options), tensors())


@pytest.mark.parametrize("fused", [None, True])
def test_a_scaler_skips_the_step_that_overflows(fused):
    check(trained(AdamW, {"fused": fused}, 5, {"init_scale": 64.0, "growth_interval": 2}), tensors())


@pytest.mark.parametrize("fused", [None, True])
def test_new_rates_need_no_new_plan(fused):
    trained(AdamW, {"fused": fused}, 2)([tensor.to("anygfx") for tensor in tensors()])
    with mock.patch.object(Replay, "__init__", side_effect=AssertionError("traced again")):
        trained(AdamW, {"fused": fused, "betas": (0.8, 0.9)}, 4)(
            [tensor.to("anygfx") for tensor in tensors()]
        )


@pytest.mark.parametrize("order", [1, 2])
def test_gradients_are_clipped(order):
    def clip(parameters, grads):
        for parameter, grad in zip(parameters, grads, strict=True):
            parameter.grad = grad
        return torch.nn.utils.clip_grad_norm_(parameters, 1.5, order), grads

    check(clip, tensors(), tensors(3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: torch._foreach_add(x, y, alpha=2),
        lambda x, y: torch._foreach_mul(x, y[2]),
        lambda x, y: torch._foreach_sub(x, list(range(len(x)))),
        lambda x, y: torch._foreach_addcmul(x, y, y, [0.5 * place for place in range(len(x))]),
        lambda x, y: torch._foreach_pow(2, x),
        lambda x, y: torch._foreach_pow(x, 2),
        lambda x, y: torch._foreach_clamp_min(x, 0.25),
        lambda x, y: torch._foreach_norm(x, 2, dtype=torch.float64),
        lambda x, y: (torch._foreach_copy_(x, [part.half() for part in y]), torch._foreach_zero_(y), x, y)[
            2:
        ],
        lambda x, y: (torch._foreach_mul_(x, x), x)[1],
    ],
)
def test_foreach_operators_match_the_cpu(function):
    check(function, tensors(), tensors(2))


def test_members_may_be_on_different_devices():
    mixed = [torch.ones(3, device="anygfx"), torch.ones(3), torch.ones(())]
    torch._foreach_add_(mixed, 2.0)
    assert [tensor.sum().item() for tensor in mixed] == [9, 9, 3]


def test_lists_that_do_not_match_raise():
    x = [torch.ones(3, device="anygfx"), torch.ones(2, device="anygfx")]
    with pytest.raises(RuntimeError, match="same number of tensors"):
        torch._foreach_add(x, x[:1])
    with pytest.raises(RuntimeError, match="must match the size"):
        torch._foreach_add(x, x[::-1])
    with pytest.raises(RuntimeError, match="can't be cast"):
        torch._foreach_div_([x[0].long()], 2.0)


@pytest.mark.parametrize(
    ("function", "most"),
    [
        (lambda x: torch._foreach_mul(x, 0.5), 3),
        (lambda x: torch._foreach_norm(x), 3),
        (lambda x: torch.cat([part.flatten() for part in x]), 3),
    ],
)
def test_a_long_list_takes_few_launches(function, most):
    with launches() as counts:
        check(function, [normal(9 + place, 150) for place in range(30)])
    assert sum(counts) <= most


def test_a_tensor_that_occurs_twice_in_a_list_is_updated_in_turn():
    def function(x, y):
        torch._foreach_add_([x, x], 1.0)
        torch._foreach_add_([x, y], [y, x])
        return x, y

    check(function, normal(8), normal(8) + 1)
