"""How code may leave: by the harness's push (G1), and as a recorded commit (G2)."""

import re
import shlex
from collections.abc import Iterator

from inferforge.guard.policy import Decision, Policy, deny
from inferforge.guard.wrappers import Call, after_options, option, plain_words

GIT_OPTIONS = "-C -c --git-dir --work-tree --namespace --config-env"
_COMMIT_OPTIONS = "-m -F -C -c -t --message --file --author --date --trailer"
_PUBLISHES = re.compile(
    r"git (send-pack|send-email|http-push|(subtree|lfs) push|svn dcommit)"
    r"|(gh|glab) ((pr|mr) (create|merge)|release (create|upload)|repo (create|sync)|gist create)"
    r"|(docker|podman) (image )?push|twine upload|(hf|huggingface-cli) upload(-large-folder)?"
    r"|(npm|uv|cargo|poetry|hatch) publish"
)


def check(call: Call, policy: Policy) -> Iterator[Decision]:
    push = f"Use `iforge repo push {policy.task}`: it scans the Task's branch, and sends it to an allowed remote."
    words = after_options(call.args, GIT_OPTIONS) if call.name == "git" else call.args
    if call.name == "git" and words:
        for setting in call.args[: -len(words)]:
            if setting.startswith(f"alias.{words[0]}="):
                words = [*setting.partition("=")[2].lstrip("!").removeprefix("git ").split(), *words[1:]]
        if words[:1] == ["push"] and not _has_flag(words[1:], "n", "--dry-run", "-o --push-option --repo"):
            yield deny("G1", "An agent does not push.", push)
        if _skips_hooks(call.args[: -len(words)], words):
            yield deny("G1", "This would skip the repo's own hooks.", "Mend what they report; or leave it uncommitted.")
    line = " ".join([call.name, *plain_words(words)])
    writes_api = line.startswith("gh api") and (option(words, "-X", "--method") or "GET").upper() != "GET"
    if _PUBLISHES.match(line) or writes_api or (line.startswith("docker buildx") and "--push" in words):
        yield deny("G1", f"`{shlex.join(line.split()[:3])}` publishes work.", push)
    copies = call.name in ("scp", "rsync") or line.startswith(("docker cp", "kubectl cp"))
    target = plain_words(words, "-e -i -P -o -F -J -n -c --exclude --include --namespace --context")[-1:]
    unpacks = re.match(r"tar -?[a-z]*x(?![a-z]*f [^-])|cat$", " ".join([call.name, *call.args]))  # what is piped to it
    if (copies and any(re.match(r"([\w.@-]+/)?[\w.@-]+:", word) for word in target)) or (call.host and unpacks):
        hint = f"Run it here, with `iforge exec {policy.task} -- …`, which records the commit."
        yield deny("G2", "Files reach another machine only as a commit that is recorded on the Task.", hint)


def _has_flag(words: list[str], letter: str, long: str, valued: str) -> bool:
    """Also within a cluster such as -anm, but not in an option's value, as in -mn."""
    takes, skip = valued.split(), False
    ends = "".join(each[1] for each in takes if len(each) == 2) + "uS"  # -uno and -Skey take the rest as their value
    for word in words:
        if skip:
            skip = False
        elif word == "--":
            return False
        elif word == long or (len(word) > 8 and long.startswith(word)):
            return True
        elif cluster := re.fullmatch(rf"-([^-{ends}]*)(?:([{ends}])(.*))?", word, re.DOTALL):
            if letter in cluster[1]:
                return True
            skip = f"-{cluster[2]}" in takes and not cluster[3]
        else:
            skip = word in takes
    return False


def _skips_hooks(settings: list[str], words: list[str]) -> bool:
    match words:
        case _ if any(setting.lower().startswith("core.hookspath=") for setting in settings):
            return True
        case ["commit", *rest]:
            return _has_flag(rest, "n", "--no-verify", _COMMIT_OPTIONS)
        case ["merge" | "rebase" | "am", *rest]:
            return "--no-verify" in rest
        case ["config", *rest]:
            return "core.hookspath" in [word.lower() for word in plain_words(rest)[:-1]]
    return False
