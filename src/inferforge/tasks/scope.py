"""What a candidate may change (T4)."""

from typing import Any

from inferforge.errors import BadInput
from inferforge.points.dimensions import (
    Changes,
    apply_changes,
    changes_between,
    dimensions,
    is_unset,
    show_value,
    variable_dimension,
)
from inferforge.points.schema import Point
from inferforge.tasks.contract import ANY, Draft, Scope


def tidy_scope(draft: Draft) -> Scope:
    """Check the Scope and the listed candidates, and return the Scope in its standard spelling."""
    point = draft.context.point
    if point is None:
        if draft.scope.may_change or draft.candidates:
            at = "candidates" if draft.candidates else "scope"
            raise BadInput("there is no Point to change.", "Name one in context.point.", at=(at,))
        return draft.scope
    for number, candidate in enumerate(draft.candidates):
        try:
            _check_candidate(point, candidate)
        except BadInput as error:
            error.at = ("candidates", number)
            raise
    allowed: dict[str, Any] = {}
    for name, values in draft.scope.may_change.items():
        try:
            dimension = variable_dimension(name, point)
            allowed[dimension] = _values(point, dimension, values, alone=len(draft.scope.may_change) == 1)
        except BadInput as error:
            error.at = ("scope", "may_change", name)
            raise
    return Scope(allowed)


def _check_candidate(point: Point, candidate: Point) -> None:
    changes = changes_between(point, candidate)
    if not changes:
        raise BadInput("this candidate is the baseline itself.", "Change it, or remove it.")
    for name in changes:
        if name.startswith("scenario"):
            variable_dimension(name, point)


def _values(point: Point, dimension: str, values: Any, *, alone: bool) -> str | list[Any]:
    if isinstance(values, str) and values.lower() == ANY:
        return ANY
    if values in (None, []):
        raise BadInput(f"{dimension} has no allowed values.", 'List them, or write "any".')
    listed = values if isinstance(values, list) else [values]
    for value in listed:
        try:
            apply_changes(point, {dimension: value})
        except BadInput as error:
            if alone or error.rule != "P2":  # it may keep the chain together with another change
                raise
    return [None if is_unset(dimension, value) else value for value in listed]


def outside_scope(draft: Draft, baseline: Point, changes: Changes) -> list[str]:
    """Each way in which `changes` leave the Scope. A listed candidate is within it as a whole."""
    if any(changes == changes_between(draft.context.point or baseline, listed) for listed in draft.candidates):
        return []
    reasons, before = [], dimensions(baseline)
    for name, value in changes.items():
        allowed = draft.scope.may_change.get(name)
        if allowed is None:
            reasons.append(f"{name} is outside Scope: it must stay {show_value(before.get(name))}.")
        elif allowed != ANY and show_value(value) not in map(show_value, allowed):
            reasons.append(f"{name}={show_value(value)} is outside Scope, which allows {show_value(allowed)}.")
    return reasons
