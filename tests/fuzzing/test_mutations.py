"""A quick, repeatable pass over the targets that scripts/fuzz.py runs for minutes."""

import contextlib
import importlib
import os
import random
from pathlib import Path

import pytest

import anygfx

NAMES = sorted(
    path.stem for path in Path(__file__).parent.glob("*.py") if "\ndef one_input(" in path.read_text("utf-8")
)
SEEDS = range(*map(int, os.environ.get("ANYGFX_TEST_SEEDS", "0:100").split(":")))


def damaged(data, chance):
    start = chance.randrange(len(data) + 1)
    end = start + chance.choice((1, 1, 2, 4, 8, 64, len(data)))
    size = min(len(data[start:end]), 64)
    middle = chance.choice((b"", bytes(size), b"\xff" * size, chance.randbytes(size), data[start:end] * 2))
    return data[:start] + middle + data[end:]


@pytest.mark.parametrize("name", NAMES)
def test_damaged_samples_raise_only_our_errors(name):
    target = importlib.import_module(f"fuzzing.{name}")
    samples = target.seeds()
    for seed in SEEDS:
        chance = random.Random(seed)
        data = samples[seed % len(samples)]
        for _ in range(chance.randint(1, 3)):
            data = chance.choice((damaged, getattr(target, "mutate", damaged)))(data, chance)
        try:
            with contextlib.suppress(anygfx.Error):
                target.one_input(data)
        except Exception as error:
            error.add_note(f"ANYGFX_TEST_SEEDS={seed}:{seed + 1}")
            raise
