"""Who runs this process, as records name them."""

import os
from contextlib import suppress


def user_name() -> str:
    """Empty if there is none, as for some containers' users."""
    import getpass

    with suppress(KeyError, OSError):
        return getpass.getuser()
    return ""


def user_at_host() -> str:
    return f"{user_name()}@{os.uname().nodename}".removeprefix("@")
