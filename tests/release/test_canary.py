"""A canary on 5%, seen only through the metrics of the whole service."""

from random import Random

import pytest
from prometheus_client import generate_latest
from support.service import Meters

from inferforge.nodes.printed import parse
from inferforge.points.watch import METRICS
from inferforge.production import canary, series
from inferforge.production.scraping import Page
from inferforge.tasks.rollout import Before, Watch

REQUESTS = 4000


def usual(dice):
    return 500 if dice.random() < 0.002 else 200, dice.lognormvariate(-1.8, 0.6)


def is_caught(limit, draw, seed):
    dice, meters, scrapes = Random(seed), Meters(), []
    for share in (None, 0, 0.05):
        for _ in range(0 if share is None else REQUESTS):
            meters.note(*(draw if dice.random() < share else usual)(dice))
        scrapes.append({"all": Page(len(scrapes), parse(generate_latest(meters.registry), series.NAMES))})
    watch = Watch(limits=(limit,), requests=200, warm_up=0, hold=1, patience=1, max_gap=1)
    before, nothing = canary.as_before(watch, scrapes[:2]), [{}, {}]
    (whole,) = canary.read(watch, before, 100, scrapes[1:], nothing, 1)
    assert whole.state == "holds"
    return bool(canary.breach(watch, list(canary.read(watch, before, 5, scrapes[1:], nothing, 1))))


@pytest.mark.parametrize(
    ("limit", "draw"),
    [
        ("error_rate <= 2%", lambda dice: (500 if dice.random() < 0.2 else 200, usual(dice)[1])),
        ("ttft.p90 <= 800ms", lambda dice: (200, 1.5 if dice.random() < 0.3 else usual(dice)[1])),
        ("ttft.mean <= 300ms", lambda dice: (200, 3 * usual(dice)[1])),
        ("ttft.mean <= +20%", lambda dice: (200, 3 * usual(dice)[1])),
    ],
)
def test_a_bad_one_is_caught_though_the_service_holds_and_a_healthy_one_is_not(limit, draw):
    assert [is_caught(limit, draw, seed) for seed in range(3)] == [True] * 3
    assert [is_caught(limit, usual, seed) for seed in range(3)] == [False] * 3


@pytest.mark.parametrize(("failures", "seconds", "goes_back"), [(3, 1, False), (3, 2, True), (8, 0, True)])
def test_a_few_failures_are_watched_for_longer_and_never_pass(failures, seconds, goes_back):
    meters, scrapes = Meters(), []
    for statuses in ([200], [500] * failures + [200] * 200):
        for status in statuses:
            meters.note(status, 0.1)
        scrapes.append({"own": Page(len(scrapes), parse(generate_latest(meters.registry), series.NAMES))})
    watch = Watch(limits=("error_rate <= 1%",), requests=200, warm_up=0, hold=1, patience=1, max_gap=1)
    readings = list(canary.read(watch, Before(dict.fromkeys(METRICS)), 100, scrapes, scrapes, seconds))
    assert bool(canary.breach(watch, readings)) == goes_back and canary.doubt(watch, readings)
