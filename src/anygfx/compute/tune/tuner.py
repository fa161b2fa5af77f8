"""The search. Problems take turns, and each turn measures the candidates that now look best."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from anygfx.compute.ops import store
from anygfx.compute.ops.measure import DEFAULT, Candidate, TuningProblem, build_objection, method_of
from anygfx.compute.runtime.device import Device, chip_of
from anygfx.compute.tune.journal import Journal, Record, Standing
from anygfx.compute.tune.worker import Result, Worker

_LEAST_TURN = 4  # candidates
_KEPT_LISTS = 64  # of candidates
_MIN_TIMEOUT_SECONDS = 30
_TIMEOUT_OVER_DEFAULT = 50


def most_promising(candidates: Sequence[Candidate], standing: Standing, count: int) -> list[str]:
    """The unmeasured candidates with the best estimates, corrected by the errors of those measured nearby."""
    costs = standing.costs()
    fresh = [candidate for candidate in candidates if candidate.name not in standing.records]
    known = [candidate for candidate in candidates if candidate.name in costs]
    scores = np.log([candidate.estimate for candidate in fresh])
    if fresh and known:
        errors = np.log([costs[candidate.name] / candidate.estimate for candidate in known])
        places, measured = (np.array([candidate.place for candidate in group]) for group in (fresh, known))
        weights = np.exp(-2 * np.abs(places[:, None] - measured).sum(axis=2))
        # A candidate that is far from all the measured ones gets an optimistic error, so that it is explored.
        prior, optimistic = 0.02, np.quantile(errors, 0.25)
        scores += (weights @ errors + prior * optimistic) / (weights.sum(axis=1) + prior)
    return [fresh[place].name for place in np.argsort(scores, kind="stable")[:count]]


@dataclass
class Tuner:
    device: Device
    journal: Journal
    budget_seconds: float
    jobs: int
    show: Callable[[float, str], None]  # is called with the seconds spent and what is being measured

    def run(self, problems: Sequence[TuningProblem]) -> bool:
        """Searches until the budget is spent. Returns whether every candidate has been measured."""
        self._start, self._worker = time.monotonic(), Worker(self.device)
        self._compilers, self._chip = ThreadPoolExecutor(self.jobs), chip_of(self.device)
        self._gpu, self._method = store.gpu_name(self._chip), method_of(self.device)
        self._candidates_of = lru_cache(_KEPT_LISTS)(lambda problem: problem.candidates(self._chip))
        self._default_seconds: dict[TuningProblem, float] = {}
        # Problems with the fewest measurements go first, and small ones before large ones.
        waiting = sorted(problems, key=lambda problem: (len(self._standing(problem).records), problem.flops))
        try:
            while waiting and self._left > 0:
                waiting = [problem for problem in waiting if self._left <= 0 or self._take_turn(problem)]
        finally:
            self._worker.stop()
            self._compilers.shutdown(cancel_futures=True)
        return not waiting

    @property
    def _left(self) -> float:
        return self.budget_seconds - (time.monotonic() - self._start)

    def _standing(self, problem: TuningProblem) -> Standing:
        return self.journal.standing(self._gpu, self._method, problem.key())

    def _take_turn(self, problem: TuningProblem) -> bool:
        """Measures a few candidates. Returns whether the problem needs another turn."""
        standing = self._standing(problem)
        if DEFAULT in standing.records and standing.records[DEFAULT].status == "failed":
            return False  # the problem can't run at all, as when it is too large for the memory
        names = [] if DEFAULT in standing.records else [DEFAULT]
        names += most_promising(self._candidates_of(problem), standing, max(self.jobs, _LEAST_TURN))
        plans = [problem.plan(self._chip, name) for name in names]
        objections = self._compilers.map(partial(build_objection, self.device), plans)
        for name in names:
            if self._left <= 0:
                break
            self.show(self.budget_seconds - self._left, problem.describe())
            if (objection := next(objections)) and name != DEFAULT:
                self._record(problem, name, Result("failed", detail=objection))
            elif result := self._measure(problem, name):
                self._record(problem, name, result)
        return bool(names)

    def _measure(self, problem: TuningProblem, name: str) -> Result | None:
        """Returns None if the budget ran out before the answer came."""
        best = min(self._standing(problem).costs().values(), default=math.inf)
        timeout, left, start = self._timeout(problem), max(self._left, 0.1), time.monotonic()
        result = self._worker.measure(problem, name, best, min(timeout, left, threading.TIMEOUT_MAX))
        if result.status == "ok":
            self._default_seconds.setdefault(problem, time.monotonic() - start)
        return None if result.status == "hang" and left < timeout else result

    def _timeout(self, problem: TuningProblem) -> float:
        if usual := self._default_seconds.get(problem):
            return max(_MIN_TIMEOUT_SECONDS, _TIMEOUT_OVER_DEFAULT * usual)
        # Until the first answer comes, the timeout follows from the problem's size alone.
        slowest_flops_per_second = 1e8 if self.device.is_virtual else 1e10
        return 4 * _MIN_TIMEOUT_SECONDS + problem.flops / slowest_flops_per_second

    def _record(self, problem: TuningProblem, name: str, result: Result) -> None:
        about = (problem.key(), problem.describe(), problem.name, problem.flops, problem.for_tensile())
        outcome = (result.status, result.cost, result.detail[:1000], *result.reading, result.clock_dropped)
        fields = (self._gpu, self._method, *about, name, *outcome)
        self.journal.append(Record(*fields))
