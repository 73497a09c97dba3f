import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferforge.delivery.schedule import Job, Limits, choose


def job(number, slot="agents", gpus=0, usd=None):
    return Job(f"{number:04}", f"t{number}", slot, gpus, usd)


def started(*args, spent=0, **limits):
    return [each.task for each in choose(*args, Limits(**limits), spent).start]


def test_the_oldest_get_the_agents_and_a_sweep_takes_none():
    ready = [job(3), job(4, "sweeps"), job(2), job(5, "sweeps")]
    assert started(ready, [job(1)], agents=2, sweeps=1) == ["t2", "t4"]


def test_no_limit_holds_back_a_release():
    assert started([job(1), job(2, None)], [job(0, gpus=4)], agents=0, sweeps=0, gpus=0, usd=0, spent=5) == ["t2"]


def test_a_task_that_can_never_fit_holds_back_nothing():
    choice = choose([job(1, gpus=9), job(2, gpus=8)], [], Limits(gpus=8), 0)
    assert ([each.task for each in choice.start], choice.lacks) == (["t2"], {"t1": "gpus"})


def test_a_large_task_is_passed_only_with_gpus_that_it_will_not_need():
    ready = [job(2, gpus=6), job(3, gpus=2), job(4, gpus=2), job(5)]
    assert started(ready, [job(1, gpus=4)], gpus=8, agents=9) == ["t3", "t5"]


@pytest.mark.parametrize("slot", ["agents", "sweeps"])
def test_a_large_task_starts_though_small_ones_never_stop_coming(slot):
    busy = [job(number, slot, 2) for number in (1, 2)]
    for number in range(10, 20, 2):
        ready = [job(5, gpus=8), job(number, slot, 2), job(number + 1, "sweeps", 2)]
        busy = busy[1:]
        busy += choose(ready, busy, Limits(gpus=8, agents=2), 0).start
        if job(5, gpus=8) in busy:
            break
    assert number == 12


@pytest.mark.parametrize("limits", [Limits(gpus=8), Limits(gpus=16, agents=1)])
def test_no_gpu_is_kept_idle_for_a_task_that_waits_for_a_stalled_one(limits):
    ready, busy = [job(2, gpus=limits.gpus - 1 + limits.agents // 3), job(3, "sweeps", 2)], [job(1, gpus=1)]
    assert choose(ready, busy, limits, 0).start == []
    assert choose(ready, busy, limits, 0, {"t1"}).start == [ready[1]]


def test_no_task_queues_for_a_slot_that_does_not_exist():
    assert choose([job(1), job(2, "sweeps")], [], Limits(agents=0, sweeps=0), 0).lacks == {
        "t1": "agents",
        "t2": "sweeps",
    }


def test_money_is_shared_out_and_its_last_cents_start_nothing():
    shares = [each.usd for each in choose([job(2), job(3)], [job(1, usd=3)], Limits(usd=10), 1).start]
    assert shares == [3, 3]
    assert choose([job(1), job(2, "sweeps")], [], Limits(usd=10), 9.95).lacks == {"t1": "money"}


@given(
    st.lists(st.tuples(st.sampled_from(["agents", "sweeps"]), st.integers(0, 8)), max_size=12),
    st.builds(Limits, agents=st.integers(1, 4), sweeps=st.integers(1, 3), gpus=st.just(8), usd=st.floats(1, 50)),
    st.randoms(use_true_random=False),
)
def test_no_order_of_endings_breaks_a_limit_or_strands_a_task(kinds, limits, random):
    ready, busy, spent = [job(number, *kind) for number, kind in enumerate(kinds)], [], 0
    while True:
        choice = choose(ready, busy, limits, spent)
        busy += choice.start
        ready = [each for each in ready if each.task in choice.lacks]
        assert not choose(ready, busy, limits, spent).start  # as a second `graph run` would
        assert all(sum(each.slot == slot for each in busy) <= getattr(limits, slot) for slot in ("agents", "sweeps"))
        assert sum(each.gpus for each in busy) <= 8
        assert spent + sum(each.usd or 0 for each in busy) <= limits.usd + 1e-9
        if not busy:
            break
        spent += (busy.pop(random.randrange(len(busy))).usd or 0) * random.choice([0, 0.5, 1])
    assert set(choice.lacks.values()) <= {"money"} and (not ready or spent > 0.98 * limits.usd)
