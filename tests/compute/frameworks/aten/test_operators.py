import itertools
import warnings

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("device")

import torch.nn.functional as F  # noqa: E402
from compute.frameworks.aten.against_cpu import check, launches, normal, with_gradients  # noqa: E402

import anygfx.torch  # noqa: E402
from anygfx.compute.frameworks.torch.aten import missing  # noqa: E402


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(
    ("function", "shapes", "kernels"),
    [
        (F.gelu, [(5, 7)], 2),
        (lambda x: F.gelu(x, approximate="tanh"), [(5, 7)], 2),
        (F.silu, [(5, 7)], 2),
        (lambda x: x.softmax(-1), [(5, 70)], 2),
        (lambda x: x.log_softmax(0), [(5, 70)], 2),
        (lambda x, weight, bias: F.layer_norm(x, (70,), weight, bias), [(2, 5, 70), (70,), (70,)], 3),
        (lambda x, weight: F.rms_norm(x, (70,), weight), [(2, 5, 70), (70,)], 4),
        (F.linear, [(2, 5, 7), (30, 7), (30,)], 4),
    ],
)
def test_a_layer_and_its_gradients_take_few_kernels(function, shapes, kernels, dtype):
    with launches() as counts:
        check(with_gradients(function), *(normal(*shape, dtype=dtype) for shape in shapes))
    assert 0 < sum(counts) <= kernels


def test_types_are_promoted_as_on_the_cpu():
    dtypes = [torch.bool, torch.uint8, torch.int32, torch.float16, torch.float64, torch.complex64]
    from anygfx.compute.frameworks.torch.aten.arguments import result_type
    from anygfx.compute.frameworks.torch.device.dtypes import NUMPY_DTYPES
    from anygfx.compute.ops.expressions.graph import full

    tensors = [torch.ones(shape, dtype=dtype) for shape in ((), (2,)) for dtype in dtypes]
    for pair in itertools.product(tensors, [*tensors, True, 2, 2.5, 1j]):
        if (expected := torch.result_type(*pair)) in NUMPY_DTYPES:
            values = [
                full(tuple(x.shape), 1, NUMPY_DTYPES[x.dtype]) if torch.is_tensor(x) else x for x in pair
            ]
            assert result_type(*values) == NUMPY_DTYPES[expected], pair


def test_numbers_and_host_scalars_need_no_new_plan():
    x = normal(4, 5)
    check(
        lambda x: [
            x * 0.0,
            x * -0.0,
            x * 2,
            x * torch.tensor(3.0),
            x.long() * -(2**40),
            x * torch.tensor(-4),
        ],
        x,
    )
    assert torch.signbit((x.abs().to("anygfx") * -0.0).cpu()).all()


def test_ranges_of_integers_convert_their_bounds_as_on_the_cpu():
    def ranges(like):
        options = {"dtype": torch.int64, "device": like.device}
        return torch.arange(0, 8, 4.5, **options), torch.linspace(4.3, -3, 50, **options)

    check(ranges, normal(1))


@pytest.mark.parametrize("function", [F.softshrink, F.hardshrink])
def test_shrinking_has_a_gradient(function):
    check(with_gradients(function), normal(5, 7))


def test_a_product_of_bytes_sums_in_int32():
    check(torch._int_mm, *((normal(*shape) * 40).char() for shape in ((32, 40), (40, 8))))


def test_floats_wrap_into_narrow_integers():
    check(lambda x: (x.byte(), x.char(), x.short()), torch.tensor([-3.5, 300.0, 7e4]))


@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"])
def test_every_8_bit_float_converts_as_on_the_cpu(name):
    dtype = getattr(torch, f"float8_{name}")
    check(
        lambda codes: codes.view(dtype).T.clone().half(), torch.arange(256).byte().view(16, 16), tolerance=0
    )
    halves = torch.arange(-(2**15), 2**15, 16).short().view(torch.float16)
    check(lambda x: x.to(dtype).view(torch.uint8), halves[~halves.isnan()], tolerance=0)
    check(lambda x: x.to(dtype).float(), torch.tensor([float("nan"), 1e30, -1e-30]), tolerance=0)


def test_results_keep_the_order_of_their_operands_in_memory():
    x = normal(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    for function in (
        torch.relu,
        torch.clone,
        lambda x: x + x[0],
        lambda x: torch.cat([x, x], 1),
        lambda x: x.sum(2),
    ):
        assert check(function, x).stride() == function(x).stride()


def test_writes_go_through_views_and_survive_overlap():
    def edit(x):
        x[0].zero_()
        x[:, 1::2].mul_(x[:, 1::2])
        x.diagonal().add_(x[1].clone(), alpha=2)
        torch.sub(x, x.T.clone(), out=x)
        return x, torch.add(x, 1, out=x.new_empty(0))

    check(edit, normal(4, 4))
    x = torch.arange(6.0, device="anygfx")
    x[1:] = x[:-1]
    assert x.tolist() == [0, 0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x + torch.ones(3, 4), RuntimeError, "at least two devices, anygfx:0 and cpu"),
        (lambda x: torch.tensor(1.0).add_(x[0, 0]), RuntimeError, "at least two devices"),
        (lambda x: x + x.T, RuntimeError, r"size of tensor a \(3\) must match the size of tensor b \(4\)"),
        (lambda x: x @ x, RuntimeError, r"shapes cannot be multiplied \(3x4 and 3x4\)"),
        (lambda x: x @ x.T.half(), RuntimeError, "must have the same dtype"),
        (lambda x: x & x, RuntimeError, "not implemented for torch.float32"),
        (lambda x: x.long().mul_(0.5), RuntimeError, "can't be cast to the desired output type"),
        (lambda x: x[0].add_(x), RuntimeError, "doesn't match the broadcast shape"),
        (lambda x: x[:1].expand(3, 4).add_(x), RuntimeError, "refers to a single memory location"),
        (lambda x: x.sum(2), IndexError, "Dimension out of range"),
        (lambda x: x.half().fill_(1e9), RuntimeError, "without overflow"),
        (
            lambda x: F.embedding(torch.tensor([3], device=x.device), x).cpu(),
            IndexError,
            "index 3 is out of bounds",
        ),
    ],
)
def test_errors_are_those_that_pytorch_users_know(call, error, message):
    x = normal(3, 4).to("anygfx")
    with pytest.raises(error, match=message):
        call(x)
    torch.testing.assert_close((x + 1).cpu(), normal(3, 4) + 1)


def test_a_missing_operator_is_named_and_runs_on_the_cpu_only_if_allowed(monkeypatch):
    monkeypatch.setattr(missing, "_allowed", None)
    monkeypatch.setattr(missing, "_warned", set())
    x = normal(3, 3)
    with pytest.raises(NotImplementedError, match=r"aten::linalg_eig.*ANYGFX_CPU_FALLBACK=1"):
        torch.linalg.eig(x.to("anygfx"))
    anygfx.torch.allow_cpu_fallback()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            values = check(lambda x: torch.linalg.eig(x).eigenvalues, x)
    assert values.device.type == "anygfx"
    assert [str(warning.message).split()[2] for warning in caught] == ["aten::linalg_eig"]


def test_random_numbers_follow_the_seed_and_their_distributions():
    def draw():
        ones = torch.ones(40_000, device="anygfx")
        return torch.stack([torch.rand_like(ones), torch.randn_like(ones), F.dropout(ones, 0.25)]).cpu()

    torch.manual_seed(1)
    first, second = draw(), draw()
    torch.manual_seed(1)
    assert torch.equal(draw(), first)
    torch.testing.assert_close(first.mean(1), torch.tensor([0.5, 0, 1]), atol=0.02, rtol=0)
    torch.testing.assert_close(first.var(1), torch.tensor([1 / 12, 1, 1 / 3]), atol=0, rtol=0.03)
    torch.testing.assert_close(torch.corrcoef(torch.cat([first, second])), torch.eye(6), atol=0.02, rtol=0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_composite_is_one_plan_without_autograd(mode):
    def function(x, weight, bias):
        return F.linear(F.layer_norm(x, (8,), weight[0]).transpose(0, 1), weight, bias) @ weight

    with mode(), launches() as counts:
        check(function, normal(2, 3, 8), normal(5, 8), normal(5))
    assert len(counts) == 3
