"""What lies behind a verdict, for a person to look at: each request's times, and the documents."""

from typing import NamedTuple

import msgspec

from inferforge.errors import Offline
from inferforge.ops.caller import Caller, operation
from inferforge.records.log import Damaged
from inferforge.tasks.verdict import Verdict

MAX_DOCUMENT = 200_000  # bytes that are shown


class Latencies(NamedTuple):
    """Of one cell, pooled over its runs."""

    times: dict[str, dict[str, list[float]]]  # by metric and arm, in ms and in order
    failed: dict[str, int]  # by arm


class Document(NamedTuple):
    name: str
    text: str
    note: str = ""  # why it is not all there


@operation("person")
def latencies(caller: Caller, verdict: Verdict) -> dict[tuple[str, str], Latencies]:
    """By check and cell."""
    found: dict[tuple[str, str], Latencies] = {}
    trials = msgspec.json.decode(caller.store.journal.blobs.get(verdict.evidence))["trials"] if verdict.evidence else []
    for run in (run for trial in trials for run in trial["runs"]):
        for cell in run["sample"].get("cells", ()):
            detail, arm = run["sample"].get("detail", {}).get(cell), run["arm"]
            if isinstance(detail, dict) and "report" in detail:
                times, failed = found.setdefault((run["check"], cell), Latencies({}, {}))
                columns = (detail["report"]["requests"][name] for name in ("ok", "ttft", "e2e", "output_tokens"))
                for is_ok, ttft, e2e, tokens in zip(*columns, strict=True):
                    failed[arm] = failed.get(arm, 0) + (not is_ok)
                    tpot = (e2e - ttft) / (tokens - 1) if None not in (ttft, e2e, tokens) and tokens > 1 else None
                    for metric, value in (("ttft", ttft), ("tpot", tpot), ("e2e", e2e)):
                        if is_ok and value is not None:
                            times.setdefault(metric, {}).setdefault(arm, []).append(value)
    for values in (values for each in found.values() for arms in each.times.values() for values in arms.values()):
        values.sort()
    return found


@operation("person")
def documents(caller: Caller, verdict: Verdict) -> list[Document]:
    """Its artifacts, as they were judged."""

    def document(name: str, blob: str) -> Document:
        try:
            data = caller.store.journal.blobs.get(blob)
        except (Damaged, Offline) as error:
            return Document(name, "", str(error))
        if b"\0" in (shown := data[:MAX_DOCUMENT]):
            return Document(name, "", f"It is {len(data):,} bytes, and not text.")
        note = f"These are the first {MAX_DOCUMENT:,} of {len(data):,} bytes." * (len(data) > MAX_DOCUMENT)
        return Document(name, shown.decode("utf-8-sig", errors="replace"), note)

    return [document(name, blob) for name, blob in verdict.artifacts.items()]
