"""Seeded random shapes, types and strides. ANYGFX_TEST_SEEDS=100:200 tries more."""

import os
import random

import pytest

from anygfx.compute.ops.batch_norm.cases import BatchNormCase
from anygfx.compute.ops.case_data import Storage
from anygfx.compute.ops.gemm.cases import GemmCase
from anygfx.compute.ops.gemm.problem import INPUT_TYPES, result_types
from anygfx.compute.ops.reduce.cases import ReduceCase
from anygfx.compute.ops.reduce.plan import OPERATIONS
from anygfx.compute.runtime.dtypes import FLOATS, as_dtype
from anygfx.compute.verify.verify import run_case

SEEDS = range(*map(int, os.environ.get("ANYGFX_TEST_SEEDS", "0:12").split(":")))


def storage(dice, ndim):
    if dice.random() < 0.4:
        return Storage()
    order = tuple(dice.sample(range(ndim), ndim))
    return Storage(order, dice.choice([1, 1, 2, -1]), dice.choice([0, 1, 4]), dice.choice([0, 1, 4]))


def shape(dice, ndim, most):
    lengths = []
    for _ in range(ndim):
        lengths.append(max(min(dice.choice([1, 2, 3, 8, 17, 32, 64, 100, 257, 1024, 5000]), most), 1))
        most //= lengths[-1]
    return tuple(dice.sample(lengths, ndim))


def gemm(dice):
    dtype = as_dtype("dtype", dice.choice(INPUT_TYPES))
    batch = dice.choice([(), (), (3,), (2, 2)])
    a, b, c, out = (storage(dice, len(batch) + 2) for _ in range(4))
    return GemmCase(
        dtype,
        *shape(dice, 3, 1_000_000),
        "".join(dice.choices("NTC", k=2)),
        alpha=dice.choice([1, -2]),
        beta=dice.choice([0, 3]),
        a_batch=batch,
        b_batch=tuple(dice.choice([1, each]) for each in batch),
        result_type=dice.choice(result_types(dtype)),
        a=a,
        b=b,
        c=c,
        out=dice.choice([out, None]),
    )


def reduction(dice):
    ndim, op = dice.randint(1, 5), dice.choice(list(OPERATIONS))
    selects = OPERATIONS[op].selects
    return ReduceCase(
        op,
        shape(dice, ndim, 100_000),
        tuple(sorted(dice.sample(range(ndim), dice.randint(0, ndim)))),
        as_dtype("dtype", dice.choice(FLOATS)),
        indices=selects and dice.random() < 0.5,
        propagate_nan=dice.random() < 0.5,
        x=storage(dice, ndim),
        out=storage(dice, ndim),
        data="with NaNs" if selects else "random",
    )


def batch_norm(dice):
    ndim = dice.randint(2, 5)
    return BatchNormCase(
        shape(dice, ndim, 100_000),
        as_dtype("dtype", dice.choice(FLOATS)),
        dice.choice(["training", "inference", "backward", "inference backward"]),
        dice.choice(["spatial", "spatial", "per_activation"]),
        channels_last=dice.random() < 0.5,
        saves=dice.random() < 0.5,
        runs=dice.random() < 0.5,
        out=dice.choice([None, storage(dice, ndim)]),
    )


@pytest.mark.sampled
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("make", [gemm, reduction, batch_norm])
def test_a_random_case(gpu, make, seed):
    case = make(random.Random(seed))
    assert run_case(case, gpu).problems == (), case.describe()
