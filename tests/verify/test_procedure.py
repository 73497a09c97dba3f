"""The shipped procedure on a simulated machine. benchmarks/simulation.py prints the full tables."""

from random import Random

import pytest
from simulation import GAIN, OFFSET, P4_LATENCY, SimulatedRig, false_passes, power

MODES = pytest.mark.parametrize("side_by_side", [True, False])


@MODES
@pytest.mark.parametrize("noise", [0.01, 0.10])
@pytest.mark.parametrize(("gain", "tasks", "most"), [(0.03, 250, 0.05), (0, 400, 0.01)])
def test_twenty_candidates_seldom_pass_by_luck(gain, tasks, most, noise, side_by_side):
    assert false_passes(tasks, gain, noise, OFFSET, side_by_side) <= most


def test_the_simulation_would_catch_a_judge_that_trusts_one_launch(monkeypatch):
    from inferforge.verify import judge, procedure

    monkeypatch.setattr(procedure, "SCREEN", judge.Look(alpha=0.025))
    assert false_passes(50, 0.03, 0.01, OFFSET, True) > 0.5


@MODES
def test_a_clear_doubling_passes_on_one_launch_per_arm(side_by_side):
    assert power(200, 1.0, 0.03, side_by_side) == (1, 2)


@MODES
def test_a_small_real_gain_is_confirmed_on_fresh_launches(side_by_side):
    passed, launches = power(200, 0.12, 0.03, side_by_side)
    assert passed > 0.9
    assert launches >= 8


def test_each_confirmation_that_a_task_uses_makes_the_next_harder():
    assert power(200, 0.08, 0.03, True, used=0)[0] > power(200, 0.08, 0.03, True, used=9)[0] + 0.2


def test_a_loser_costs_one_screen():
    rig = SimulatedRig(Random(0), -0.2, 0.01, OFFSET, True)
    assert (rig.verify([GAIN, P4_LATENCY]), rig.launches, len(rig.runs), rig.confirmations) == ("fail", 2, 8, 0)


def test_pairs_are_in_balanced_random_order():
    orders = set()
    for seed in range(20):
        rig = SimulatedRig(Random(seed), -0.2, 0.01, OFFSET, True)
        rig.verify([GAIN])
        firsts = tuple(arm for arm, _ in list(rig.runs)[::2])
        assert firsts.count("baseline") == 2
        orders.add(firsts)
    assert len(orders) > 1
