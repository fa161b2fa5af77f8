"""Seeded tests of each distribution. A fair sampler would fail one with about one seed in ten thousand."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")
stats = pytest.importorskip("scipy.stats")
pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.slow]

import anygfx.torch  # noqa: E402, F401

COUNT, LEAST_P_VALUE = 20_000, 1e-4
WEIGHTS = [0.0, 1.0, 6.0, 0.0, 3.0, 0.0]


def filled(number=0.0, shape=(COUNT,), dtype=torch.float32):
    return torch.full(shape, number, dtype=dtype, device="anygfx")


def weights():
    return torch.tensor(WEIGHTS, device="anygfx")


def slopes(x):
    noise = torch.empty_like(x)
    return lambda generator: torch.ops.aten.rrelu_with_noise(x, noise, 0.1, 0.4, True, generator) + noise * 2


categorical = stats.rv_discrete(values=(range(6), np.divide(WEIGHTS, 10)))
CONTINUOUS = {
    "normal": (lambda g: torch.normal(filled(2.0), filled(3.0), generator=g), stats.norm(2, 3)),
    "complex": (
        lambda g: torch.view_as_real(
            torch.randn(COUNT, dtype=torch.cfloat, device="anygfx", generator=g)
        ).sum(1),
        stats.norm(),
    ),
    "exponential": (lambda g: filled().exponential_(4, generator=g), stats.expon(scale=0.25)),
    "cauchy": (lambda g: filled().cauchy_(1, 2, generator=g), stats.cauchy(1, 2)),
    "log normal": (lambda g: filled().log_normal_(0, 0.5, generator=g), stats.lognorm(0.5)),
    "rrelu": (lambda g: slopes(filled(-1.0))(g), stats.uniform(0.1, 0.3)),
    "dirichlet": (lambda g: torch._sample_dirichlet(filled(0.7, (COUNT, 3)), g)[:, 0], stats.beta(0.7, 1.4)),
    **{
        f"gamma {shape}": (lambda g, shape=shape: torch._standard_gamma(filled(shape), g), stats.gamma(shape))
        for shape in (0.2, 1.0, 7.5, 1e6)
    },
}
DISCRETE = {
    "randint": (lambda g: torch.randint(-3, 9, (COUNT,), device="anygfx", generator=g), stats.randint(-3, 9)),
    "bernoulli": (lambda g: filled(0.3).bernoulli(generator=g), stats.bernoulli(0.3)),
    "geometric": (lambda g: filled().geometric_(0.2, generator=g), stats.geom(0.2)),
    "one draw": (lambda g: weights().expand(COUNT, 6).multinomial(1, generator=g)[:, 0], categorical),
    "first of two": (lambda g: weights().expand(COUNT, 6).multinomial(2, generator=g)[:, 0], categorical),
    "with replacement": (lambda g: weights().multinomial(COUNT, True, generator=g), categorical),
    **{
        f"poisson {rate}": (lambda g, rate=rate: torch.poisson(filled(rate), g), stats.poisson(rate))
        for rate in (0.5, 9.0, 10.0, 5000.0)
    },
    **{
        f"binomial {n} {p}": (lambda g, n=n, p=p: torch.binomial(filled(n), filled(p), g), stats.binom(n, p))
        for n, p in ((5, 0.3), (40, 0.9), (25, 0.5), (9000, 0.7))
    },
}


@pytest.mark.parametrize("name", [*CONTINUOUS, *DISCRETE])
def test_samples_follow_their_distribution_and_their_generator(name):
    draw, distribution = (CONTINUOUS | DISCRETE)[name]
    samples, again = (draw(torch.Generator().manual_seed(5)).cpu().double().numpy() for _ in range(2))
    assert np.array_equal(samples, again)
    quantiles = distribution.cdf(samples)
    if name in DISCRETE:  # spreading each step of the distribution function makes the quantiles uniform
        masses = distribution.pmf(samples)
        assert masses.all()
        quantiles -= masses * np.random.default_rng(0).random(COUNT)
    assert stats.kstest(quantiles, "uniform").pvalue > LEAST_P_VALUE


def test_a_permutation_has_each_number_once_in_no_order():
    torch.manual_seed(0)
    order = torch.randperm(3000, device="anygfx").cpu()
    assert torch.equal(order.sort().values, torch.arange(3000))
    assert stats.kendalltau(order, range(3000)).pvalue > LEAST_P_VALUE


@pytest.mark.parametrize(("bad", "message"), [(-1.0, "element < 0"), (torch.nan, "nan"), (0.0, "sum of")])
def test_probabilities_are_checked(bad, message):
    with pytest.raises(RuntimeError, match=message):
        filled(bad, (4,)).multinomial(1)


def test_gradients_of_samples_are_the_slopes_of_their_quantiles():
    levels, a, b = np.meshgrid([1e-4, 0.2, 0.5, 0.9, 0.9999], [0.3, 1, 2, 30, 4000], [0.8, 3, 500])

    def slope(quantile):
        return (quantile(a * (1 + 1e-5)) - quantile(a * (1 - 1e-5))) / (2e-5 * a)

    def on_device(function, *arrays):
        return function(*(torch.tensor(array, device="anygfx") for array in arrays)).cpu().numpy()

    got = on_device(torch._standard_gamma_grad, a, stats.gamma.ppf(levels, a))
    np.testing.assert_allclose(got, slope(lambda a: stats.gamma.ppf(levels, a)), rtol=1e-5)
    x = stats.beta.ppf(levels, a, b)
    got = on_device(torch._dirichlet_grad, x, a, a + b) * (1 - x)
    np.testing.assert_allclose(got, slope(lambda a: stats.beta.ppf(levels, a, b)), rtol=1e-4, atol=1e-12)
