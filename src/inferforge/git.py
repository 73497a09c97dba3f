"""The one place that runs git."""

import os
import signal
import subprocess
from contextlib import suppress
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

# A remote that goes silent must end in an error, and not in a wait for ever.
_SETTINGS = ("gc.autoDetach=false", "http.lowSpeedLimit=1", "http.lowSpeedTime=120")
_NO_HOOKS = (f"core.hooksPath={os.devnull}",)

AS_HARNESS = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "Infer-forge"), ("EMAIL", "harness@infer-forge.invalid"))
}


class GitError(ForgeError):
    cause = ""  # git's own words, on one line


def git(
    folder: Path,
    *args: str,
    env: dict[str, str] | None = None,
    stdin: str = "",
    hold: int | None = None,
    hooks: bool = False,
    timeout: float | None = None,
) -> str:
    """Run git in `folder` and return its output.

    git gets a session of its own, so a signal to ours cannot leave its lock files behind. It inherits
    the descriptor `hold`, which keeps a lock of ours held until git ends, even if we die first.
    """
    inherited = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    settings = [word for setting in (*_SETTINGS, *(() if hooks else _NO_HOOKS)) for word in ("-c", setting)]
    try:
        process = subprocess.Popen(
            ["git", "-C", str(folder), *settings, *args],
            env=inherited | {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_MESSAGES": "C"} | (env or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            pass_fds=() if hold is None else (hold,),
        )
    except FileNotFoundError:
        raise GitError("git is not installed.", "Install it with your system's package manager.") from None
    with process:
        try:
            out, err = process.communicate(os.fsencode(stdin), timeout)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGTERM)  # with its ssh; git removes its lock files
            out, err = b"", f"no answer within {timeout:g} s".encode()
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            raise
    if process.returncode:
        lines = (err or out).decode(errors="replace").splitlines()
        said = [line.removeprefix("fatal: ").strip() for line in lines if line.strip() and not line.startswith("hint:")]
        error = GitError(f"git {args[0]} failed in {folder}: {' '.join(said)}")
        error.cause = " ".join(said[:2])
        raise error
    return os.fsdecode(out).removesuffix("\n")
