"""The instruction probe, with a strict virtual GPU in place of a card."""

from functools import partial

import numpy as np
import pytest

from anygfx import device
from anygfx.compute.verify.report import run_experiments
from anygfx.isa.semantics import definition_of
from anygfx.prove.probe import alu, compare
from anygfx.prove.probe.experiment import LANES
from anygfx.prove.probe.plan import plan_for
from anygfx.targets import TARGETS


@pytest.mark.parametrize(
    ("chip", "wave"), [("gfx803", 64), ("gfx908", 64), ("gfx942", 64), ("gfx1010", 64), ("gfx1201", 32)]
)
def test_every_experiment_runs_and_keeps_to_the_rules(chip, wave):
    """A strict GPU is the card, so a missing wait or an unwritten register is a fault."""
    plan, evidence = plan_for(TARGETS[chip], wave), compare.Evidence()
    card = partial(run_experiments, device(f"virtual:{chip}", wave=wave, strict=True))
    list(compare.findings(plan, card, evidence))
    assert (evidence.differences, evidence.not_run) == ([], [])
    assert evidence.experiments == sum(map(len, plan.batches)) > 500


@pytest.mark.parametrize(("ulps", "differences"), [(1, 0), (2, 1)])
def test_an_approximation_may_be_as_far_off_as_the_manual_says(ulps, differences):
    target, evidence = TARGETS["gfx1030"], compare.Evidence()
    experiment = alu.plain(target, 32, "v_rcp_f32", definition_of("v_rcp_f32", target.generation))
    virtual = np.ones((experiment.registers, LANES), np.float32).view(np.uint32)
    card = virtual.copy()
    card[6, 5] += ulps
    compare._record(experiment, experiment.inputs(), card, virtual, 32, evidence)
    assert (len(evidence.differences), len(evidence.approximations)) == (differences, 1 - differences)
