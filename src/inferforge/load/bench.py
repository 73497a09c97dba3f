"""Run a workload against a server, and report what was measured and whether to trust it."""

from collections import Counter
from collections.abc import Callable, Sequence

import msgspec

from inferforge.load import metrics, trust
from inferforge.load.client import Batch, send
from inferforge.load.connection import Exchange
from inferforge.load.endpoint import Endpoint
from inferforge.load.prompts import Prompts
from inferforge.load.pulse import ClientLoad
from inferforge.load.request import Attachments
from inferforge.load.tokenizer import Tokenizer
from inferforge.load.workload import Workload
from inferforge.points.media import check_api
from inferforge.progress import Progress

MAX_ERROR_KINDS = 20
_WARMUP_TOKENS = 8
Watcher = Callable[[Sequence[Exchange]], object]


class Requests(msgspec.Struct):
    """Columns with a row per request. Times are ms, and `scheduled` and `sent` count from the start."""

    scheduled: list[float | None]
    sent: list[float | None]
    ttft: list[float | None]
    e2e: list[float | None]
    input_tokens: list[int | None]
    output_tokens: list[int | None]
    cached_tokens: list[int | None]
    ok: list[bool]


class Report(msgspec.Struct, kw_only=True):
    """The result of a run. It encodes as strict JSON, and what was not measured is None."""

    metrics: dict[str, float | None]
    with_failures: dict[str, float | None]  # percentiles in which a failure is infinite, shown as None
    errors: dict[str, int]
    problems: list[str]  # each a reason not to trust the measurement
    notes: list[str]  # caveats that do not void it
    unsupported: bool  # every request was too long for the server
    media_tokens: int | None = None  # in each request, as the server counts them
    seconds: float  # what the throughputs are taken over
    client: ClientLoad
    requests: Requests


def bench(
    endpoint: Endpoint,
    workload: Workload,
    tokenizer: Tokenizer | None = None,
    progress: Progress = Progress(),  # noqa: B008 (it has no state)
    watch: Watcher | None = None,
) -> Report:
    """Warm the server up, then measure it. Failed requests are reported, never raised.

    `watch` gets the measured exchanges once all is prepared. They fill in as the replies come.
    """
    if not (workload.images or workload.videos):
        return _measure(endpoint, workload, tokenizer, progress, watch)

    from inferforge.load.media import prepared

    check_api(endpoint.api, ("api",))
    spare = -workload.warmup - 1
    with prepared(workload, range(spare, workload.requests), progress) as media:
        tokens = _media_tokens(endpoint, media(spare), progress)
        return _measure(endpoint, workload, tokenizer, progress, watch, media, tokens)


def _media_tokens(endpoint: Endpoint, media: bytes, progress: Progress) -> int | None:
    """How many more tokens the server counts in a prompt that has `media` than in the same one without."""
    bare, full = Exchange(0, 1), Exchange(1, 1)
    probe = Batch(
        name="counting media tokens",
        exchanges=[bare, full],
        prompt=lambda _: "Describe this.",
        width=1,
        media=(b"", media).__getitem__,
    )
    send(endpoint, [probe], progress)
    return max(0, full.prompt_tokens - bare.prompt_tokens) if full.prompt_tokens and bare.prompt_tokens else None


def _measure(
    endpoint: Endpoint,
    workload: Workload,
    tokenizer: Tokenizer | None,
    progress: Progress,
    watch: Watcher | None,
    media: Attachments | None = None,
    media_tokens: int | None = None,
) -> Report:
    prompts = Prompts(workload, tokenizer, progress)
    warmup = Batch(
        name="warming up",
        exchanges=[Exchange(i, min(workload.output_len, _WARMUP_TOKENS)) for i in range(-workload.warmup, 0)],
        prompt=prompts.__getitem__,
        width=min(workload.warmup, workload.concurrency or 8),
        ignore_eos=workload.ignore_eos,
        media=media,
    )
    measured = Batch(
        name="requests",
        exchanges=[Exchange(i, workload.output_len) for i in range(workload.requests)],
        prompt=prompts.__getitem__,
        width=workload.width,
        arrivals=workload.arrivals(),
        ignore_eos=workload.ignore_eos,
        media=media,
    )
    if watch:
        watch(measured.exchanges)
    send(endpoint, [warmup, measured], progress)
    exact = tokenizer is not None
    result = report(measured.exchanges, workload, measured.load, prompts.length, exact=exact, media_tokens=media_tokens)
    if warmup.failed and not measured.failed:
        reason = next(e.error for e in warmup.exchanges if e.error)
        result.notes.append(f"The warm-up failed, so the server may have been cold: {reason}")
    return result


def report(
    exchanges: Sequence[Exchange],
    workload: Workload,
    load: ClientLoad,
    length: Callable[[int], int],
    *,
    exact: bool,
    media_tokens: int | None = None,
) -> Report:
    """Judge finished exchanges. `length` gives a prompt's tokens by index, `exact` or as an estimate."""
    for exchange in exchanges:
        # A token need not have text, but then the server must have counted it, up to the limit.
        if not exchange.times and not (exchange.output_tokens and exchange.finish == "length"):
            exchange.fail("the reply ended without any output")
    rows = [metrics.sample(exchange, length(exchange.index)) for exchange in exchanges]
    samples = [row for row in rows if row]
    succeeded = [exchange for exchange in exchanges if not exchange.error]
    failures = len(exchanges) - len(succeeded)

    began, ended = metrics.whole_run(exchanges)
    window = metrics.steady_window(samples, workload) if workload.steady else None
    figures = metrics.measure(samples, ended - began, window)
    figures["error_rate"] = failures / len(exchanges)
    figures["cache_hit_rate"] = metrics.cache_hit_rate(exchanges)

    problems = (
        trust.saturation(load, figures),
        trust.warm_cache(succeeded, workload, length, exact=exact, media_tokens=media_tokens or 0),
        trust.unseen_media(media_tokens),
        trust.short_outputs(succeeded, workload),
        trust.textless(succeeded, workload),
    )
    notes = list(trust.notes(exchanges, workload, load, figures, exact=exact, media_tokens=media_tokens))
    if workload.steady and samples and not window:
        notes.append("The load never became steady, so the figures cover the whole run. Send more requests.")
    return Report(
        metrics=figures,
        with_failures=metrics.counting_failures(samples, failures),
        errors=_tally(exchanges),
        problems=[problem for problem in problems if problem],
        notes=notes,
        unsupported=all(trust.too_long(exchange) for exchange in exchanges),
        media_tokens=media_tokens,
        seconds=window[1] - window[0] if window else ended - began,
        client=load,
        requests=_columns(exchanges, rows, began),
    )


def _tally(exchanges: Sequence[Exchange]) -> dict[str, int]:
    counts = Counter(exchange.error for exchange in exchanges if exchange.error)
    errors = dict(counts.most_common(MAX_ERROR_KINDS))
    if others := counts.total() - sum(errors.values()):
        errors["other errors"] = others
    return errors


def _columns(exchanges: Sequence[Exchange], rows: Sequence[metrics.Sample | None], began: float) -> Requests:
    def ms(moment: float | None, since: float) -> float | None:
        return None if moment is None else round(1000 * (moment - since), 3)

    return Requests(
        scheduled=[ms(metrics.start_of(e), began) for e in exchanges],
        sent=[ms(e.sent, began) for e in exchanges],
        ttft=[ms(row.first, row.start) if row else None for row in rows],
        e2e=[ms(row.end, row.start) if row else None for row in rows],
        input_tokens=[row.input_tokens if row else None for row in rows],
        output_tokens=[row.output_tokens if row else None for row in rows],
        cached_tokens=[e.cached_tokens for e in exchanges],
        ok=[row is not None for row in rows],
    )
