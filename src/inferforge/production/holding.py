"""Watching a service over time: before a rollout, and at each of its steps."""

import time
from collections.abc import Callable, Iterator

from inferforge.errors import BadInput, ForgeError
from inferforge.points.watch import parse_watch
from inferforge.production import canary
from inferforge.production.gauges import Scrape, Source, between, scrape
from inferforge.production.watch import judge
from inferforge.progress import Progress
from inferforge.tasks.events import Watched
from inferforge.tasks.rollout import Before, Course, Reading, Watch

INTERVAL = 10  # the most seconds between two scrapes
GLANCE = 60  # seconds, after which traffic that is far too thin is not waited for
KEPT = 16  # scrapes. Counters lose nothing when some are dropped


class Blind(ForgeError):
    """The metrics are missing."""


def _looks(
    watch: Watch, sources: list[Source], gap: float, tick: Callable[[], None]
) -> Iterator[tuple[float, list[list[Scrape]]]]:
    """For ever: the seconds since the first whole scrape, and each source's since then. Raises Blind after a `gap`."""
    rows: list[list[Scrape]] = []
    began = seen = time.monotonic()
    while True:
        try:
            row = [scrape(source) for source in sources]
        except BadInput as error:
            raise Blind(error.message, error.hint) from None
        problems = [f"{name}: {page.problem}" for each in row for name, page in each.items() if page.problem]
        if problems and time.monotonic() - seen >= gap:
            raise Blind(f"the metrics are missing: {problems[0]}.")
        if not problems:
            seen = time.monotonic()
            began, rows = began if rows else seen, [*(rows[::2] if rows[KEPT:] else rows), row]
            yield seen - began, [list(each) for each in zip(*rows, strict=True)]
        _rest(min(INTERVAL, watch.hold / 5), tick)


def _rest(seconds: float, tick: Callable[[], None]) -> None:
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        tick()
        time.sleep(min(left, 0.5))


def _whole(watch: Watch) -> Source:
    return Source(watch.urls, watch.prometheus, watch.selector, watch.key_env)


def survey(course: Course, progress: Progress) -> Before:
    """How the service does now. Raises if its steps could not be judged, so that none is taken."""
    watch = course.watch
    assert watch
    wanted, seen = round(watch.requests * (1 if watch.canary else 100 / course.steps[0].percent)), 0
    longest = watch.hold + watch.patience

    def tick() -> None:
        progress.status(f"watching {course.service} as it is: {seen:,} of {wanted:,} requests")

    for seconds, (whole,) in _looks(watch, [_whole(watch)], 0, tick):
        seen = canary.requests_in(figures := between(*whole))
        if seen >= wanted:
            break
        if seconds and figures.values["requests"] is None:
            hint = "It has had none, or is no SGLang, vLLM or sglang-router. Name one of those under metrics."
            raise ForgeError(f"the metrics of {course.service} count no requests, so no step could be judged.", hint)
        is_hopeless = seconds >= GLANCE and 2 * seen * longest < wanted * seconds
        if is_hopeless or seconds >= longest:
            message = f"{course.service} served {seen:,} requests in {seconds:.0f} s, and judging it needs {wanted:,}."
            raise ForgeError(message, "Wait for traffic; or lower min_requests, or raise patience or the first step.")
    for gate in parse_watch(limit for limit in watch.limits if limit not in watch.added):
        if figures.values[gate.metric] is None:
            if not watch.canary:
                hint = "Name the engines' own metrics too, in replicas or canary_metrics; or watch another figure."
                raise ForgeError(f"{course.service} does not report {gate.metric}.", hint)
        elif gate.relative or not watch.canary:
            [now] = judge([gate.expr], figures, figures)
            if now.state == "unknown":
                raise ForgeError(f"{gate.expr} cannot be judged, so even a good canary would go back: {now.why}.")
    return canary.as_before(watch, whole)


def hold(course: Course, before: Before, percent: float, progress: Progress) -> Watched:
    """Watch a step until it has passed, or must go back."""
    watch = course.watch
    assert watch
    readings, seconds = tuple[Reading, ...](), 0.0
    sources = [_whole(watch), Source(watch.canary, key_env=watch.key_env)]

    def tick() -> None:
        least = min((each.requests for each in readings), default=0)
        so_far = f"{seconds:.0f} of {watch.hold:.0f} s, {least:,} of {watch.requests:,} requests"
        progress.status(f"watching {percent:g}% of {course.service}: {so_far}")

    _rest(watch.warm_up, tick)
    looks = _looks(watch, sources, watch.max_gap, tick)
    while True:
        try:
            seconds, (whole, own) = next(looks)
        except Blind as error:
            return Watched(readings, seconds, error.message.rstrip("."))
        readings = tuple(canary.read(watch, before, percent, whole, own, seconds))
        if broken := canary.breach(watch, readings):
            return Watched(readings, seconds, broken.line)
        doubt = canary.doubt(watch, readings)
        if seconds >= watch.hold + watch.patience * bool(doubt):
            return Watched(readings, seconds, doubt)
