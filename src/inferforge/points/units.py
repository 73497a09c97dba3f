"""Numbers with units, as people type them."""

import re

from inferforge.errors import BadInput, KeyPath, suggest

NUMBER = r"(?:\d{1,40}+(?!\d)(?:\.\d*+)?|\.\d++)(?:[eE][+-]?\d{1,2})?"
SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0, "d": 86400.0}


def scale(unit: str, units: dict[str, float], at: KeyPath = ()) -> float:
    if unit.lower() not in units:
        hint = suggest(unit, filter(None, units)) or "Write the number alone."
        raise BadInput(f'unknown unit "{unit}".', hint, at=at)
    return units[unit.lower()]


def seconds(duration: float | str, at: KeyPath = ()) -> float:
    """A duration such as `90s` or `10m`; a bare number is seconds."""
    found = re.fullmatch(rf"({NUMBER})\s*(\S*)", str(duration).strip())
    if not found or not float(found[1]):
        raise BadInput(f'"{duration}" is not a duration.', "Write it like 90s, 10m or 2h.", at=at)
    return float(found[1]) * scale(found[2] or "s", SECONDS, at)


def show_figure(value: float | None, unit: str = "") -> str:
    """A figure to about three digits, with its unit."""
    if value is None:
        return "–"
    if unit == "share":
        return f"{100 * value:.3g}%"
    if unit == "ms" and abs(value) >= 10_000:
        value, unit = value / 1000, "s"
    return (f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}" if value else "0") + f" {unit}".rstrip()


def show_duration(time: float) -> str:
    minutes, rest = divmod(round(time), 60)
    if minutes >= 60:
        return (
            f"{minutes // 60} h {minutes % 60} min".removesuffix(" 0 min")
            if minutes < 48 * 60
            else f"{minutes // (24 * 60)} days"
        )
    return f"{minutes} min {rest} s".removesuffix(" 0 s") if minutes else f"{rest} s"


def show_age(age: float) -> str:
    """Of news, in whole seconds, and never none."""
    return show_duration(max(1, round(age)))
