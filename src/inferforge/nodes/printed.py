"""Taking values from what a GPU tool or a server prints, whose shape is never sure. Pure."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

MAX_SAMPLES, MAX_LINE = 100_000, 16 << 10  # of the series that are read


class Sample(NamedTuple):
    name: str
    labels: Mapping[str, str]
    value: float


def dig(data: Any, *keys: str) -> Any:
    """The value under `keys` in some JSON; None if it has another shape, such as "N/A"."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def parse(page: bytes, names: str) -> list[Sample] | None:
    """A Prometheus page's samples of these `names`, a pattern. None if one is unreadable: a total would be short."""
    from prometheus_client.parser import text_string_to_metric_families

    lines = re.findall(rf"^(?:{names})[ {{].*".encode(), page, re.MULTILINE)
    if len(lines) > MAX_SAMPLES or any(len(line) > MAX_LINE for line in lines):
        return None
    try:
        families = text_string_to_metric_families(b"\n".join(lines).decode())
        return [Sample(each.name, each.labels, float(each.value)) for family in families for each in family.samples]
    except (ValueError, IndexError, OverflowError):
        return None
