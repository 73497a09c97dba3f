"""J4's figures in words."""

from inferforge.journal.stats import Stats
from inferforge.points.units import show_duration

SHOWN = 10  # of the invalid records


def archived(found: Stats) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in found.archived.items()) or "none"


def lifetime(found: Stats) -> str:
    return "–" if found.median_lifetime_seconds is None else show_duration(found.median_lifetime_seconds)


def invalid(found: Stats) -> list[str]:
    return [f"{name}: {cause}" for name, cause in list(found.invalid.items())[:SHOWN]]
