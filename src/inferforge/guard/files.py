"""The files that a command names: credentials (G5), governed data (G6), and what is not the Task's own (G3)."""

import glob
import os
import re
from collections.abc import Iterator
from itertools import islice

from inferforge.guard import shell
from inferforge.guard.leaving import GIT_OPTIONS
from inferforge.guard.policy import Decision, Policy, deny
from inferforge.guard.wrappers import Call, after_options, option, plain_words

_ONLY_TEXT = ("echo", "printf", "test", "[")
_CHANGES_ALL = ("rm", "rmdir", "unlink", "shred", "mv", "tee", "touch", "mkdir", "truncate")
_CHANGES_LAST = ("cp", "ln", "install", "rsync")
_GIT_CHANGES = (
    "add am apply checkout cherry-pick clean commit fetch gc merge mv pull rebase reset restore revert rm switch"
)
_PRINTS_A_KEY = re.compile(
    r"gh auth token|git credential|hf auth token|gcloud auth .*print-|aws configure (get|export-credentials)"
    r"|kubectl (get|describe) secrets?\b|security find-\w+-password"
)
_HINTS = {
    "G3": ("belongs to the harness or to another Task", "Read records with `iforge task show`."),
    "G5": ("may hold credentials", "The harness holds the keys. If one is needed, end the block with --question."),
    "G6": ("is data that this Task is not granted", "A person grants it, in a Task's `context.data`."),
}


def check(call: Call, policy: Policy) -> Iterator[Decision]:
    if _PRINTS_A_KEY.match(" ".join([call.name, *plain_words(call.args, "-n --namespace --context")])):
        yield deny("G5", "This would print a credential.", _HINTS["G5"][1])
    if call.host is not None:
        return
    named = [] if call.name in _ONLY_TEXT else [re.sub(r"^(-[\w-]+=|\w+=)?@?", "", word) for word in call.words]
    if call.name in ("grep", "egrep", "rg", "sed", "awk") and (plain := plain_words(call.args, "-A -B -C -m -g -t")):
        named = named if option(call.args, "-e", "-f") else [word for word in named if word != plain[0]]  # its pattern
    for path in _paths(call, [*named, *call.reads]):
        place = policy.place(path)
        rule = "G5" if re.fullmatch(r"/proc/(?!self/)[^/]+/environ", path) else place.access == "hide" and place.rule
        if rule:
            yield deny(rule, f"{path} {_HINTS[rule][0]}.", _HINTS[rule][1])
    for path in _paths(call, [*call.writes, *_changed(call)]):
        if policy.place(path).access != "write" and not re.match(r"/dev/(null|std|fd/|tty|shm|tcp/|udp/)", path):
            hint = f"Write within the Scope in {policy.folder}, beside its repos, or in $TMPDIR."
            yield deny(policy.place(path).rule, f"{path} is not this Task's to change.", hint)


def _paths(call: Call, words: list[str]) -> Iterator[str]:
    """Where a word has a part that cannot be known, what comes before that still says where it lies."""
    for word in words:
        start = shell.before_unknown(word)
        if start and len(start) < 4096 and (call.folder or start.startswith("/")):
            yield (path := os.path.normpath(os.path.join(call.folder, start + "_" * (start != word))))  # noqa: PTH118
            if "*" in path.rpartition("/")[2] and "*" not in path.rpartition("/")[0]:
                yield from islice(glob.iglob(path), 100)  # noqa: PTH207


def _changed(call: Call) -> list[str]:
    name, args = call.name, call.args
    if name in _CHANGES_ALL:
        return plain_words(args, {"truncate": "-s -r", "mkdir": "-m", "touch": "-d -r -t"}.get(name, ""))
    if name in _CHANGES_LAST:
        words = plain_words(args, "-t -m -e --exclude --include" if name != "rsync" else "-e --exclude --include")
        target = option(args, "-t", "--target-directory") if name != "rsync" else None
        return [target] if target else words[1:][-1:]
    if name in ("chmod", "chown"):
        return plain_words(args)[1:]
    if name in ("sed", "perl", "yq") and any(re.match(r"-[a-zA-Z]*i|--in-place", word) for word in args):
        return plain_words(args, "-e -f")[not option(args, "-e", "-f") :]
    if name == "patch" and "--dry-run" not in args:
        return [option(args, "-d") or "."]
    if name == "find" and ("-delete" in args or "rm" in args):
        return args[: next(at for at, word in enumerate([*args, "-"]) if word.startswith("-"))]
    if name == "git" and (words := after_options(args, GIT_OPTIONS)) and words[0] in _GIT_CHANGES.split():
        return [option(args[: -len(words)], "-C") or "."]
    output = {"curl": ("-o", "--output"), "wget": ("-O", "-P"), "dd": ("of",)}.get(name, ())
    return [path for path in [option(args, *output)] if path and path != "-"]
