"""Giving the Registry a remote, which may be empty or may hold a team's Registry."""

from pathlib import Path

from inferforge.errors import BadInput, ForgeError, Offline
from inferforge.guard.secrets import redact
from inferforge.nodes.ledger import FILES, Ledger, encode
from inferforge.nodes.registry import DRAFT, Registry
from inferforge.records.files import locked

_SEEN = "refs/forge/joining"


def joined(theirs: Ledger, ours: Ledger, clone: str) -> Ledger:
    """Theirs, with our Nodes and this clone's claims."""
    for name in ours.entries.keys() & theirs.entries.keys():
        mine, other = ours.entries[name], theirs.entries[name]
        claimed = any(name in claim.nodes for claim in ours.claims)
        if (mine.node, mine.machine) != (other.node, other.machine) or (claimed and mine.keys != other.keys):
            hint = f"Add yours under another name, if you need it; then: iforge node remove {name}"
            raise ForgeError(f'the remote has a different Node named "{name}".', hint, rule="N1")
    known = {claim.id for claim in theirs.claims}
    claims = [claim for claim in ours.claims if claim.clone == clone and claim.id not in known]
    for claim in claims:
        for rival in (each for each in theirs.claims if each.holds & claim.holds and each.task != claim.task):
            what = f"Task {claim.task} holds devices here that Task {rival.task} holds on the remote."
            raise ForgeError(what, f"Give them up first: iforge node release {claim.id}", rule="N1")
    return Ledger(ours.entries | theirs.entries, (*theirs.claims, *claims), theirs.queue)


def share(registry: Registry, url: str) -> None:
    """Nothing changes here until the remote has taken our Nodes."""
    if redact(url) != url:
        raise BadInput("the URL holds a password.", "Use a credential helper, or ssh.", rule="G5")
    url = str(path.resolve()) if url and (path := Path(url).expanduser()).exists() else url
    registry.create()
    with locked(registry.lock) as lock:
        registry.check_clean()
        for left in reversed(range(5)):
            registry.talk("fetch", url, f"+refs/heads/*:{_SEEN}/*")
            ours, base = registry.read(), "HEAD"
            if registry.git("for-each-ref", _SEEN):
                if not any(registry.contents([f"{(base := f'{_SEEN}/main')}:{name}" for name in FILES[:2]])):
                    raise BadInput(f"{url} holds something that is not a Registry.", "Give an empty repository.")
                ours = joined(registry.stored(base).without(registry.pending()), ours, registry.clone)
            registry.commit(DRAFT, encode(ours), "Share a clone's Nodes", base)
            try:
                registry.talk("push", url, f"{DRAFT}:refs/heads/main")
                break
            except Offline:
                if not left:
                    raise
        registry.git("config", "remote.origin.url", url)
        registry.git("config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*")
        registry.git("reset", "--quiet", "--hard", DRAFT, hold=lock)
