"""The search. Problems take turns, and each turn measures the candidates that now look best."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from anygfx._support.errors import CompileError
from anygfx.binary.code_object import CodeObject
from anygfx.compute.ops import store
from anygfx.compute.ops.plan import KernelSource
from anygfx.compute.ops.program import built
from anygfx.compute.runtime.device import Device, chip_of
from anygfx.compute.tune.journal import Journal, Record, Standing
from anygfx.compute.tune.subjects import DEFAULT, Candidate, Subject
from anygfx.compute.tune.worker import Result, Worker

_LEAST_TURN = 4  # candidates
_KEPT_LISTS = 64  # of candidates
_LEAST_PATIENCE_SECONDS = 30
_PATIENCE_OVER_DEFAULT = 50


def method_of(device: Device) -> str:
    return "counted" if device.is_virtual else "timed"


def most_promising(candidates: Sequence[Candidate], standing: Standing, count: int) -> list[str]:
    """By the cost model, corrected by how far it was out for the nearest candidates already measured."""
    fresh = [each for each in candidates if each.name not in standing.records]
    known = [
        (each, record.cost)
        for each in candidates
        if (record := standing.records.get(each.name)) and record.cost
    ]
    scores = np.log([each.estimate for each in fresh])
    if fresh and known:
        errors = np.log([cost / each.estimate for each, cost in known])
        places, measured = (
            np.array([each.place for each in fresh]),
            np.array([each.place for each, _ in known]),
        )
        weights = np.exp(-2 * np.abs(places[:, None] - measured).sum(axis=2))
        # Far from all of them, a candidate gets the benefit of the doubt.
        prior, hope = 0.02, np.quantile(errors, 0.25)
        scores += (weights @ errors + prior * hope) / (weights.sum(axis=1) + prior)
    return [fresh[place].name for place in np.argsort(scores, kind="stable")[:count]]


@dataclass
class Tuner:
    device: Device
    journal: Journal
    budget_seconds: float
    jobs: int
    show: Callable[[float, str], None]  # hears of the seconds spent, and of what is being measured

    def run(self, subjects: Sequence[Subject]) -> bool:
        """Whether every candidate has been measured."""
        self._start, self._worker = time.monotonic(), Worker(self.device)
        self._compilers, self._compiled = ThreadPoolExecutor(self.jobs), dict[KernelSource, Future[str]]()
        self._candidates_of = lru_cache(_KEPT_LISTS)(lambda each: each.candidates(chip_of(self.device)))
        self._default_seconds: dict[Subject, float] = {}
        # Those that an earlier run reached least go first, and the small before the large.
        waiting = sorted(subjects, key=lambda each: (len(self._standing(each).records), each.flops))
        try:
            while waiting and self._left > 0:
                waiting = [subject for subject in waiting if self._left <= 0 or self._take_turn(subject)]
        finally:
            self._worker.stop()
            self._compilers.shutdown(cancel_futures=True)
        return not waiting

    @property
    def _left(self) -> float:
        return self.budget_seconds - (time.monotonic() - self._start)

    def _standing(self, subject: Subject) -> Standing:
        return self.journal.standing(
            store.gpu_name(chip_of(self.device)), method_of(self.device), subject.key()
        )

    def _take_turn(self, subject: Subject) -> bool:
        """Whether the subject needs another."""
        chip, standing = chip_of(self.device), self._standing(subject)
        if DEFAULT in standing.records and standing.records[DEFAULT].status == "failed":
            return False  # such as one too large for the memory
        names = [DEFAULT] * (DEFAULT not in standing.records)
        names += most_promising(self._candidates_of(subject), standing, max(self.jobs, _LEAST_TURN))
        builds = {
            name: [self._compile(launch.kernel) for launch in subject.plan(chip, name).launches]
            for name in names
        }
        for name in names:
            if self._left <= 0:
                break
            self.show(self.budget_seconds - self._left, subject.describe())
            objection = next(filter(None, (build.result() for build in builds[name])), None)
            result = (
                Result("failed", detail=objection)
                if objection and name != DEFAULT
                else self._measure(subject, name)
            )
            if result:
                self._record(subject, name, result)
        return bool(names)

    def _compile(self, kernel: KernelSource) -> Future[str]:
        """Into the cache, where the worker finds it. The result says what is wrong with it, if anything."""

        def objection() -> str:
            try:
                code = built(self.device, kernel)
            except CompileError as error:
                return str(error)
            spills = self.device.target and any(
                each.vgpr_spills for each in CodeObject(code).kernels.values()
            )
            return "it spills registers" if spills else ""

        if kernel not in self._compiled:
            self._compiled[kernel] = self._compilers.submit(objection)
        return self._compiled[kernel]

    def _measure(self, subject: Subject, name: str) -> Result | None:
        """None if the budget ran out first."""
        best = next((each.cost for each in self._standing(subject).ranked()), None) or math.inf
        # Until the first answer, only the problem's size says how long is too long.
        usual = self._default_seconds.get(subject)
        patience = (
            max(_LEAST_PATIENCE_SECONDS, _PATIENCE_OVER_DEFAULT * usual)
            if usual
            else self._first_patience(subject)
        )
        left, start = max(self._left, 0.1), time.monotonic()
        result = self._worker.measure(subject, name, best, min(patience, left, threading.TIMEOUT_MAX))
        if result.status == "ok":
            self._default_seconds.setdefault(subject, time.monotonic() - start)
        return None if result.status == "hang" and left < patience else result

    def _first_patience(self, subject: Subject) -> float:
        slowest_flops_per_second = 1e8 if self.device.is_virtual else 1e10
        return 4 * _LEAST_PATIENCE_SECONDS + subject.flops / slowest_flops_per_second

    def _record(self, subject: Subject, name: str, result: Result) -> None:
        gpu, method = store.gpu_name(chip_of(self.device)), method_of(self.device)
        about = (
            gpu,
            method,
            subject.key(),
            subject.describe(),
            subject.name,
            subject.flops,
            subject.for_tensile(),
        )
        outcome = (result.status, result.cost, result.detail[:1000], *result.reading, result.clock_dropped)
        self.journal.append(Record(*about, name, *outcome))
