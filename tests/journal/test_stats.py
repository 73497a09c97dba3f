"""Tasks in flight (J4)."""

from datetime import UTC, datetime, timedelta, timezone

from hypothesis import given
from hypothesis import strategies as st

from inferforge.journal.stats import life_of, stats
from inferforge.records.log import Record
from inferforge.tasks.contract import Contract
from inferforge.tasks.events import Created, Moved
from inferforge.tasks.state import fold

START, HOUR = datetime(2026, 8, 1, tzinfo=UTC), 3600
CREATED = Created(Contract(title="T", type="code", goal="Go."), "")


def at(hour):
    return None if hour is None else (START + timedelta(hours=hour)).astimezone(timezone(timedelta(hours=8)))


def life(name, created, *moves):
    steps = [(created, CREATED), *((hour, Moved(state, "")) for hour, state in moves)]
    records = [Record(1, clock, at(hour), "person", event) for clock, (hour, event) in enumerate(steps)]
    return life_of(name, fold(name, records).moves)


def test_overlapping_touching_open_and_invalid_records():
    lives = [
        life("a", 0, (1, "running"), (4, "waiting"), (8, "running"), (10, "verified"), (99, "delivered")),
        life("overlaps", 5, (5, "running"), (7, "rejected")),
        life("touches", 7, (13, "abandoned")),
        life("open", 1, (2, "running")),
        life("reopened", 1, (2, "verified"), (3, "running")),
        life("backwards", 6, (3, "rejected")),
    ]
    found = stats(lives, ["torn"], None, None)
    assert (found.peak_in_flight, found.peak_at.isoformat(), found.open) == (2, "2026-08-01T05:00:00+00:00", 2)
    assert {*found.invalid} == {"backwards", "torn"}
    assert (found.completions, found.archived) == (2, {"delivered": 1, "rejected": 1, "abandoned": 1})
    assert (found.median_lifetime_seconds, found.active_seconds, found.waiting_seconds) == (
        6 * HOUR,
        7 * HOUR,
        11 * HOUR,
    )
    later = stats(lives, [], at(10.5), None)
    assert (later.peak_in_flight, later.archived, later.invalid) == (1, {"abandoned": 1}, {})


def test_a_clock_that_was_set_back_stands_still():
    found = life("a", 10, (12, "running"), (3, "waiting"), (4, "running"), (15, "rejected"))
    assert (found.archived, found.active) == (at(15), 3 * HOUR)


HOURS = st.integers(0, 12)
STEPS = st.lists(st.tuples(HOURS, st.sampled_from(["running", "waiting"])), max_size=3)


@given(st.lists(st.tuples(HOURS, STEPS, st.none() | HOURS), max_size=12), st.none() | HOURS, st.integers(1, 14))
def test_it_agrees_with_counting_hour_by_hour(tasks, since, length):
    hours = range(since or 0, (since or 0) + length)
    lives = [life(str(n), a, *steps, *[(b, "rejected")] * (b is not None)) for n, (a, steps, b) in enumerate(tasks)]
    found = stats(lives, [], at(since), at(hours.stop))
    spans = [range(a, b) for a, _, b in tasks if b is not None and a <= b]
    levels = [sum(hour in span for span in spans) for hour in hours]
    assert found.peak_in_flight == max(levels)
    assert found.peak_at == (at(hours[levels.index(max(levels))]) if max(levels) else None)
    assert found.open == sum(b is None and a < hours.stop for a, _, b in tasks)
    ended = [len(span) for span in spans if span.stop in hours]
    assert found.completions == len(ended)
    assert found.active_seconds >= 0 and found.active_seconds + found.waiting_seconds == sum(ended) * HOUR


def test_the_command_counts_a_damaged_task_apart_and_says_what_the_figure_is_not(results):
    results.measured()
    results.new()
    torn = results.new().id
    next(results.store.journal.logs(torn).iterdir()).write_text("{\n")
    text = results.forge("journal", "stats", "--since", "2020-01-01")
    assert all(
        each in text for each in ("1 at the peak", "1 open, 1 invalid", torn, "UTC", "no measure of productivity")
    )
