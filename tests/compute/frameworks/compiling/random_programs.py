"""Random programs of views, writes in place, reductions, indexing and products.

They work on small whole numbers, so every order of summation gives the same bits.
"""

import random
import re

import torch

_LARGEST = 2**20
_MOST_ELEMENTS = 5000

# In these, x and y are tensors, d is an axis of x, n is its length, and p is a permutation of that axis.
_VIEWS = [
    "x.transpose(d, -1)",
    "x.narrow(d, 1, n - 1)",
    "x.narrow(d, 0, n - 1)",
    "x[..., ::2]",
    "x.select(d, n // 2)",
    "x.unsqueeze(d)",
    "x.diagonal()",
    "x.view(-1)",
    "x.view(n, -1)",
    "x.chunk(2, d)[1]",
]
_RESULTS = [
    "x + y",
    "x - y",
    "-x",
    "x.maximum(y)",
    "x.clone()",
    "x.contiguous() + 1",
    "x.flip(d).contiguous()",
    "x.roll(1, d).contiguous()",
    "x.sum(d, keepdim=True)",
    "x.amax(d)",
    "x - x.amax(d, keepdim=True)",
    "x.unfold(d, 2, 1).sum(-1)",
    "x.expand(2, *x.shape) + y",
    "x.cumsum(d)",
    "x @ y",
    "x @ y.mT",
    "x.mT @ y",
    "torch.cat([x, y], d)",
    "x.index_select(d, p)",
    "x.index_select(d, p[:1])",
    "x.index_copy(d, p, y)",
    "(x.view(torch.int32) > 0) + y",
]
_WRITES = [
    "x.add_(y)",
    "x.neg_()",
    "x.fill_(2)",
    "x.copy_(y)",
    "x.copy_(y.clone())",
    "x.copy_(x.index_copy(d, p, y))",
    "x.add_(x.mT.clone())",
    "x.sub_(x.amax(d, keepdim=True))",
    "x.add_(x @ y)",
    "x.index_copy_(d, p, y)",
    "x.index_fill_(d, p[:1], 3)",
]


def random_program(seed, length=10):
    """The source of a function `program`, and arguments for it on the CPU."""
    choices, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    side = choices.choice([2, 4, 5, 36])
    shapes = [(side, side), (side, side), choices.choice([(side,), (2, side, side), (side, 1)])]
    arguments = [torch.randint(-3, 4, shape, generator=generator).float() for shape in shapes]
    arguments.append(torch.randperm(side, generator=generator))
    known = {name: argument.clone() for name, argument in zip("abcp", arguments, strict=True)}
    names, lines = list("abc"), []
    while len(lines) < length:
        first, second = (choices.choice(choices.choice([names, names[-3:]])) for _ in range(2))
        x, y, forms = known[first], known[second], choices.choice([_VIEWS, _RESULTS, _RESULTS, _WRITES])
        form, axis = choices.choice(forms), choices.randrange(x.ndim)
        overlaps = x.untyped_storage().data_ptr() == y.untyped_storage().data_ptr()
        if overlaps and form in ("x.add_(y)", "x.copy_(y)", "x.index_copy_(d, p, y)"):
            continue  # PyTorch leaves the result open
        spelled = {"x": first, "y": second, "d": str(axis), "n": str(x.shape[axis])}
        expression = re.sub(r"\b[xydn]\b", lambda match, spelled=spelled: spelled[match[0]], form)
        try:
            result = eval(expression, {"torch": torch}, known)
        except (RuntimeError, IndexError):
            continue  # the shapes don't fit
        if forms is _WRITES:
            lines.append(expression)
        elif result.ndim and 0 < result.numel() <= _MOST_ELEMENTS and result.abs().max() < _LARGEST:
            names.append(f"t{len(lines)}")
            known[names[-1]] = result
            lines.append(f"{names[-1]} = {expression}")
    returned = ", ".join([*names[-2:], choices.choice(names)])
    return "\n    ".join(["def program(a, b, c, p):", *lines, f"return {returned}"]), arguments
