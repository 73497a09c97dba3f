"""Production may be read, and never changed (G4)."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from inferforge.guard.policy import Decision, Policy, ask, deny
from inferforge.guard.wrappers import Call, option, plain_words

_HINT = "Read it with GET, logs or `kubectl get`. Only a Release that a person approves changes production."
_LOOKS = re.compile(
    r"(cat|head|tail|less|grep|egrep|zgrep|zcat|rg|ls|stat|wc|sort|uniq|cut|tr|jq|awk|echo|printf|cd|pwd|date|df"
    r"|du|free|ps|pgrep|top|uptime|uname|hostname|dmesg|journalctl|ss|lscpu|nvidia-smi|ping|dig|nslookup|host|true|sleep"
    r"|timeout|bash|sh|sed -n|systemctl status|docker (ps|logs|inspect|stats|top|images)"
    r"|git (log|show|diff|status|rev-parse))( |$)"
)
_ONLY_WORDS = ("git", "iforge", "sed", "export", "ssh")  # they may name a host without reaching it themselves
_CLUSTER_OPTIONS = "-n --namespace --context --kube-context --kubeconfig -o -l -c"
_CLUSTER_READS = re.compile(
    r"(get|describe|logs|top|events|explain|version|api-\S+|cluster-info|diff|wait|auth can-i|rollout (status|history)"
    r"|config (view|current-context|get-\S+)|list|ls|status|history|template|lint|show|search|repo|kustomize)( |$)|$"
)
_SENDS = re.compile(r"-[a-zA-Z]*[dFT]|--(data|json|form|upload-file|post-)")
_ACTS_ON_GET = re.compile(r"/(flush|start_|stop_|update_|abort|release_|resume_|pause|configure|set_|slow_down|clear_)")


def is_production(word: str, policy: Policy) -> bool:
    """Whether the word is the address of a production host: a name, a URL, or an option's value."""
    found = re.match(r"(?:--?[\w-]+=)?(?:\w+://)?(?:[^@/\s]+@)?([\w.-]+)(:\d+)?(?:[/:]|$)", word.lower())
    names = (found[1], found[1] + (found[2] or "")) if found else ()
    return any(fnmatchcase(name, pattern.lower()) for name in names for pattern in policy.hosts)


def check(call: Call, policy: Policy) -> Iterator[Decision]:
    name, args = call.name, call.args
    there = bool(call.host) and is_production(call.host or "", policy)
    looks = _LOOKS.match(" ".join([name, *args]))
    if name in ("curl", "wget"):
        urls = [word for word in args if is_production(word, policy) or (there and "/" in word)]
        method = option(args, "-X", "--request", "--method") or ("POST" if any(map(_SENDS.match, args)) else "GET")
        reads = method.upper() in ("GET", "HEAD") or any(
            re.fullmatch(r"-[a-zA-Z]*G[a-zA-Z]*|--get", word) for word in args
        )
        if urls and (not reads or any(map(_ACTS_ON_GET.search, urls))):
            yield deny("G4", f"This request would change or load {urls[0]}, which is production.", _HINT)
    elif name in ("kubectl", "helm", "oc"):
        yield from _cluster(call, policy, there=there)
    elif there:
        if (name and not looks) or any(not path.startswith("/dev/") for path in call.writes):
            yield deny("G4", f"{call.host} is production, and `{name or '>'}` is not known to only read.", _HINT)
    elif name in policy.releases:
        yield deny("G4", f"{name} changes production.", _HINT)
    elif not looks and (name not in _ONLY_WORDS or args[:1] in (["bench"], ["profile"])):
        reached, host = args[-1:] if name in ("scp", "rsync") else args, option(args, "--host", "-h", "-H")
        if found := next((word for word in reached if _is_address(word, host) and is_production(word, policy)), None):
            yield deny("G4", f"{found} is production, and `{name}` may change or load it.", _HINT)


def _is_address(word: str, host: str | None) -> bool:
    """A file such as prod-trace.json may match the pattern prod-*, and is no host."""
    return ":" in word or word.rpartition("=")[2] == host


def _cluster(call: Call, policy: Policy, *, there: bool) -> Iterator[Decision]:
    own = call.args[: call.args.index("--")] if "--" in call.args else call.args
    verb, context = " ".join(plain_words(own, _CLUSTER_OPTIONS)), option(own, "--context", "--kube-context")
    if _CLUSTER_READS.match(verb) or any(re.fullmatch(r"--dry-run(=(client|server))?", word) for word in own):
        return
    if there or any(fnmatchcase(context, pattern) if context else True for pattern in policy.contexts):
        which = f"{context} is production" if context else "With no --context this may be production"
        yield deny("G4", f"{which}, and `{call.name} {verb.split()[0]}` changes it.", _HINT)
    else:
        yield ask("This changes a shared cluster.")
