import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("device")

import torch.nn.functional as F  # noqa: E402
from compute.frameworks.aten.against_cpu import check, normal, with_gradients  # noqa: E402

import anygfx.torch  # noqa: E402, F401


def integers(high, *shape):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(high))


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, i: x[i],
        lambda x, i: x[:, i, -i[0]],
        lambda x, i: x[i, :, i.cpu()],
        lambda x, i: x[:, x[0] > 0],
        lambda x, i: x[[True, False, True, True], 1:, [2]],
        lambda x, i: x.masked_select(x[0] > 0),
        lambda x, i: x.gather(1, i[None]),
    ],
)
def test_indexing_and_its_gradient(pick):
    check(with_gradients(pick), normal(4, 5, 6), integers(4, 2, 3))


def test_assignment_through_indices_and_masks():
    def assign(x, order):
        x[order, 1] = x[:, 2] * 2
        x[x > 1] = 7
        x[:, x[0] < 0] = x[:, :1].clone()
        x.scatter_(0, order[:2, None], 3.0)
        return x, x.nonzero(), x.index_put((order // 2,), x, accumulate=True)

    check(assign, normal(4, 5), torch.tensor([2, 0, 3, 1]))


@pytest.mark.parametrize("by_frequency", [False, True])
def test_an_embedding_sums_many_repeats_in_float32(by_frequency):
    tokens = torch.cat([torch.full((4200,), 5), integers(300, 100), torch.tensor([7, 7])])
    weight = torch.zeros(300, 8, dtype=torch.float16, device="anygfx", requires_grad=True)
    rows = F.embedding(tokens.to("anygfx"), weight, padding_idx=7, scale_grad_by_freq=by_frequency)
    rows.backward(torch.ones_like(rows))
    counts = tokens.bincount(minlength=300).index_fill(0, torch.tensor(7), 0)
    expected = counts.clamp(max=1) if by_frequency else counts
    assert torch.equal(weight.grad.cpu(), expected.half()[:, None].expand(300, 8))


@pytest.mark.parametrize("shape", [(3, 5), (2, 300), (300, 70), (1, 9000)])
def test_running_sums(shape):
    check(lambda x: [x.cumsum(0), x.cumsum(1), (x > 4).cumsum(1)], integers(9, *shape))


def test_sorts_are_stable_in_both_directions():
    x = integers(5, 3, 40).float().index_fill(1, torch.tensor([3, 9]), torch.nan)
    check(lambda x: [x.sort(dim=1, stable=True), x.sort(dim=1, stable=True, descending=True)], x)


@pytest.mark.parametrize("largest", [False, True])
def test_top_k_of_long_rows(largest):
    x = normal(2, 5003)
    x[0, -2:], x[1, 77] = torch.tensor([9.0, -9.0]), torch.nan
    check(lambda x: [x.topk(7, largest=largest), x.t().topk(3, 0, largest)], x)


@pytest.mark.parametrize("count", [0, 1, 3, 200])
def test_membership(count):
    check(torch.isin, integers(400, 3, 50), integers(399, count))


def test_sampling_runs():
    weights = torch.tensor([[0.0, 1.0, 0.0, 3.0]], device="anygfx")
    assert weights.multinomial(1).item() in (1, 3)
    assert sorted(weights.multinomial(2).tolist()[0]) == [1, 3]
    assert set(weights.multinomial(50, True).tolist()[0]) == {1, 3}
    assert sorted(torch.randperm(9, device="anygfx").tolist()) == list(range(9))
    assert set(torch.randint(-1, 2, (99,), device="anygfx").tolist()) == {-1, 0, 1}
    assert torch.empty(9, device="anygfx").exponential_().min() > 0
    torch._assert_async(weights.sum() > 0)
    with pytest.raises(RuntimeError, match="no mass"):
        torch._assert_async(weights.sum() < 0, "no mass")
