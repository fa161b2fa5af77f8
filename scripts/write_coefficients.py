"""Derives the math library's constants and polynomials, and writes kernels/thread/coefficients.h.

It prints each polynomial's largest error, in units of the type's precision. It needs mpmath.
"""

import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mpmath import mp

HEADER = Path(__file__).parents[1] / "src/anygfx/compute/kernels/thread/coefficients.h"
PRECISION = {"f32": 24, "f64": 53}
WORKING_BITS = 320
NODES = 96


class Fit(NamedTuple):
    """A polynomial in x for `function`, whose error reaches the result's relative error times `weight`."""

    name: str
    meaning: str
    function: Callable[[Any], Any]
    weight: Callable[[Any], Any]
    interval: tuple[float, float]
    terms: dict[str, int]


def odd_fit(name: str, function: Callable[[Any], Any], limit: float, f32: int, f64: int) -> Fit:
    return Fit(
        name,
        f"{name} a = a + a^3 p(a^2)",
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        (0, limit**2),
        {"f32": f32, "f64": f64},
    )


def relative_fit(
    name: str, meaning: str, function: Callable[[Any], Any], interval: tuple[float, float], **terms: int
) -> Fit:
    return Fit(name, meaning, function, lambda x: 1 / function(x), interval, terms)


def erfc_fit(pivot: int, limit: float, **terms: int) -> Fit:
    def scaled(x: Any) -> Any:
        a = pivot * (0.5 + x) / (0.5 - x)
        return (1 + 2 * a) * mp.exp(a * a) * mp.erfc(a)

    meaning = "erfc a = e^(-a^2) p(a / (a + c) - 1/2) / (1 + 2 a), where c is 2 in f32 and 4 in f64"
    return relative_fit("erfc", meaning, scaled, (-0.5, limit / (limit + pivot) - 0.5), **terms)


def erfinv_ratio(x: Any) -> Any:
    a = mp.sqrt(-mp.expm1(-((x + 3) ** 2)))
    return mp.erfinv(a) / a


def stirling_rest(z: Any) -> Any:
    x = 1 / mp.sqrt(z)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def digamma_root() -> Any:
    return mp.findroot(mp.digamma, 1.5)


def fits() -> list[Fit]:
    root = digamma_root()
    return [
        Fit(
            "exp",
            "e^r = 1 + r + r^2 p(r)",
            lambda r: (mp.expm1(r) - r) / r**2,
            lambda r: r,
            (-0.347, 0.347),
            {"f32": 6, "f64": 11},
        ),
        Fit(
            "log",
            "2 atanh s = 2 s + 2/3 s^3 + s^5 p(s^2)",
            lambda z: 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2,
            lambda z: z**2 / 2,
            (0, 0.0295),
            {"f32": 3, "f64": 8},
        ),
        odd_fit("sinh", mp.sinh, 1, 4, 7),
        odd_fit("tanh", mp.tanh, 0.625, 5, 12),
        odd_fit("sin", mp.sin, 0.79, 3, 6),
        Fit(
            "cos",
            "cos a = 1 + a^2 p(a^2)",
            lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
            lambda z: z,
            (0, 0.79**2),
            {"f32": 4, "f64": 7},
        ),
        odd_fit("asin", mp.asin, 0.5, 5, 12),
        odd_fit("atan", mp.atan, 1, 9, 20),
        Fit(
            "erf",
            "erf a = a + a p(a^2)",
            lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
            lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
            (0, 1),
            {"f32": 7, "f64": 12},
        ),
        Fit(
            "erf_tail",
            "erfc a = 2^p(a - 1), as closely as erf needs it",
            lambda x: mp.log(mp.erfc(x + 1), 2),
            lambda x: mp.ln2 * mp.erfc(x + 1) / mp.erf(x + 1),
            (0, 3),
            {"f32": 7},
        ),
        Fit(
            "fast_erf",
            "erf a = a / √(a^2 + 2^p(a^2))",
            lambda z: mp.log(z / mp.erf(mp.sqrt(z)) ** 2 - z, 2),
            lambda z: mp.sqrt(mp.erfc(mp.sqrt(z))) / 2,  # the root favours the tail, which GELU magnifies
            (0, 16),
            {"f32": 5},  # the highest coefficient must be negative, and with four it is not
        ),
        erfc_fit(2, 10.5, f32=11),
        erfc_fit(4, 27.5, f64=23),
        relative_fit(
            "erfinv", "erfinv a = a p(√(-log(1 - a^2)) - 3), roughly", erfinv_ratio, (-3, 3.01), f32=10
        ),
        relative_fit(
            "lgamma",
            "lgamma a = (a - 1) (a - 2) p(a - 2)",
            lambda x: mp.loggamma(x + 2) / (x * (x + 1)),
            (-1, 1),
            f32=13,
            f64=28,
        ),
        Fit(
            "stirling",
            "lgamma a = (a - 1/2) log a - a + log √(2π) + p(1 / a^2) / a",
            stirling_rest,
            lambda z: z,
            (0, 1 / 64),
            {"f32": 2, "f64": 6},
        ),
        relative_fit(
            "digamma",
            "digamma a = (a - root) p(a - 2)",
            lambda x: mp.digamma(x + 2) / (x + 2 - root),
            (-1, 1),
            f32=14,
            f64=30,
        ),
        Fit(
            "digamma_tail",
            "digamma a = log a - 1 / (2 a) - p(1 / a^2) / a^2",
            lambda z: (-mp.log(z) / 2 - mp.sqrt(z) / 2 - mp.digamma(1 / mp.sqrt(z))) / z,
            lambda z: z / 2,
            (0, 1 / 64),
            {"f32": 2, "f64": 6},
        ),
    ]


def rounded(value: Any, kind: str, rounding: str = "n") -> Any:
    return mp.mpf(value, prec=PRECISION[kind], rounding=rounding)


def solve(fit: Fit) -> Iterator[tuple[str, list[Any], float]]:
    """For each type, the coefficients from the highest power down, and their error.

    Least squares at Chebyshev's nodes comes close to the smallest largest error. Back substitution
    rounds each coefficient as it is found, so those of higher powers make up for the rounding.
    """
    low, high = fit.interval
    nodes = [low + (high - low) * mp.sinpi(mp.mpf(2 * i + 1) / (4 * NODES)) ** 2 for i in range(NODES)]
    weights = [fit.weight(x) for x in nodes]
    targets = [weight * fit.function(x) for x, weight in zip(nodes, weights, strict=True)]
    for kind, terms in fit.terms.items():
        powers = range(terms - 1, -1, -1)
        basis = mp.matrix([[weight * x**n for n in powers] for x, weight in zip(nodes, weights, strict=True)])
        q, r = mp.qr(basis, mode="skinny")
        projected, coefficients = q.T * mp.matrix(targets), mp.zeros(terms, 1)
        for i in reversed(range(terms)):
            coefficients[i] = rounded((projected[i] - mp.fdot(r[i, :], coefficients)) / r[i, i], kind)
        error = mp.norm(basis * coefficients - mp.matrix(targets), mp.inf)
        yield kind, list(coefficients), float(error * 2 ** PRECISION[kind])


def literals(values: list[Any], kind: str) -> str:
    def literal(value: Any) -> str:
        digits, exponent = float(value).hex().split("p")
        return f"{digits.rstrip('0').rstrip('.')}p{int(exponent)}{'f' if kind == 'f32' else ''}"

    return ", ".join(map(literal, values))


def function(result: str, signature: str, values: dict[str, str]) -> str:
    """A C++ function that returns one expression in f32, and may have another for f64."""
    head = f"template <class T> ANYGFX_FUNCTION {result} {signature} {{"
    if "f64" in values:
        body = [f"if constexpr (is_single<T>) return {values['f32']};", f"else return {values['f64']};"]
    else:
        body = [f"return {values['f32']};"]
    return "\n".join([head, *map(wrapped, body), "}"])


def wrapped(statement: str) -> str:
    return textwrap.fill(
        statement, 120, initial_indent="  ", subsequent_indent=" " * 6, break_on_hyphens=False
    )


def parts(value: Any, kind: str) -> list[Any]:
    """Three numbers that add up to `value`. All are positive, so infinities and zeros keep their signs."""
    found: list[Any] = []
    for _ in range(3):
        found.append(rounded(value - sum(found), kind, "d"))
    return found


def constants() -> Iterator[str]:
    doubled = {
        "ln2": mp.ln2,
        "ln10": mp.ln10,
        "log2_e": 1 / mp.ln2,
        "log10_e": 1 / mp.ln10,
        "two_thirds": mp.mpf(2) / 3,
        "digamma_root": digamma_root(),
        "half_pi": mp.pi / 2,
    }
    for name, value in doubled.items():
        pairs = {kind: f"{{{literals(parts(value, kind)[:2], kind)}}}" for kind in PRECISION}
        yield function("Doubled<T>", f"{name}()", pairs)
    yield function(
        "T", "half_pi_remainder()", {kind: literals(parts(mp.pi / 2, kind)[2:], kind) for kind in PRECISION}
    )

    count = 20  # enough for the largest f64
    with mp.workprec(64 * (count + 1)):
        words = [f"0x{int(mp.ldexp(2 / mp.pi, 64 * index)) % 2**64:016X}" for index in range(count)]
    table = wrapped(f"static constexpr u64 WORDS[] = {{{', '.join(words)}}};")
    yield (
        "// 2/π in fixed point. The first word is its whole part.\n"
        f"template <class Index> ANYGFX_FUNCTION u64 two_over_pi_word(Index index) {{\n{table}\n"
        "  return WORDS[index];\n}"
    )


def polynomials() -> Iterator[str]:
    found: dict[tuple[str, str], dict[str, str]] = {}
    for fit in fits():
        for kind, coefficients, error in solve(fit):
            print(f"{fit.name:12} {kind} {len(coefficients):3} terms, error {error:.2g}")
            found.setdefault((fit.name, fit.meaning), {})[kind] = f"horner(x, {literals(coefficients, kind)})"
    for (name, meaning), values in found.items():
        yield f"// {meaning}\n" + function("T", f"{name}_polynomial(T x)", values)


@mp.workprec(WORKING_BITS)
def header() -> str:
    sections = [
        "// The math library's constants and polynomials. "
        "Generated by scripts/write_coefficients.py: don't edit.",
        '#include "anygfx/thread/floats.h"',
        "namespace anygfx {\nnamespace math {",
        *constants(),
        *polynomials(),
        "}  // namespace math\n}  // namespace anygfx\n",
    ]
    return "\n\n".join(sections)


if __name__ == "__main__":
    HEADER.write_text(header(), encoding="utf-8")
