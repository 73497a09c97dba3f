"""Taking the secrets out of whatever is about to be recorded (G5)."""

import os
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
_FROZEN = ("contract", "point", "changes", "baseline", "candidate")


def scrub(data: Any) -> Any:
    """Plain data with every secret removed. Points and Contracts that hold one were refused, and stay as they are."""
    from inferforge.guard.secrets import redact, secret_values

    known = secret_values(os.environ)

    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return {k: v if k in _FROZEN and isinstance(v, dict) else walk(v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [walk(item) for item in value]
        return redact(value, known) if isinstance(value, str) else value

    return walk(data)


def clean(event: T) -> T:
    return msgspec.convert(scrub(msgspec.to_builtins(event)), type(event))
