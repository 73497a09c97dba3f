"""The one place that runs git."""

import os
import subprocess
from pathlib import Path

from inferforge.errors import ForgeError

# A git hook or `git rebase --exec` sets these, and they would point us at somebody else's repository.
_REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
)

AS_HARNESS = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "Infer-forge"), ("EMAIL", "harness@infer-forge.invalid"))
}


class GitError(ForgeError):
    pass


def git(folder: Path, *args: str, env: dict[str, str] | None = None, hold: int | None = None) -> str:
    """Run git in `folder` and return its output.

    git gets a session of its own, so a signal to ours cannot leave its lock files behind. It inherits
    the descriptor `hold`, which keeps a lock of ours held until git ends, even if we die first.
    """
    inherited = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), "-c", "core.hooksPath=/dev/null", "-c", "gc.autoDetach=false", *args],
            env=inherited | {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"} | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            start_new_session=True,
            pass_fds=() if hold is None else (hold,),
        )
    except FileNotFoundError:
        raise GitError("git is not installed.", "Install it with your system's package manager.") from None
    if done.returncode:
        raise GitError(f"git {args[0]} failed in {folder}: {(done.stderr or done.stdout).strip()}")
    return done.stdout.removesuffix("\n")
