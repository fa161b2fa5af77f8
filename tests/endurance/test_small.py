"""A small form of each trial in scripts/hard_use.py."""

import random

import pytest
from enable.samples import linux_only
from endurance import computing, kills

pytestmark = linux_only
_CHEAP = (computing.add, computing.sharing, computing.streams, computing.errors)


@pytest.mark.slow
def test_processes_on_a_cold_cache(tmp_path):
    computing.processes_on_a_cold_cache(tmp_path, 3, [computing.add], builds_engine=False)


def test_threads_on_a_device():
    computing.threads_on_a_device(computing.opened(), 8, 40, random.Random(0), _CHEAP[:3])


def test_nothing_leaks():
    computing.leaks(computing.opened(), 1200, random.Random(0), _CHEAP)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trial", "count"), [(kills.of_a_port, 3), (kills.of_the_tuner, 1), (kills.of_a_cache_write, 3)]
)
def test_a_kill_loses_nothing(tmp_path, trial, count):
    trial(tmp_path, count, random.Random(0))
