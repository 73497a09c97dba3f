"""One Point or Draft, fully checked, and frozen with the files that it names."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from inferforge.config import datasets, lm_tasks
from inferforge.config.points import read_document, to_point
from inferforge.config.questions import has_options
from inferforge.config.text import MEGABYTE, read_bytes
from inferforge.config.yamlfile import Located
from inferforge.engines.base import engine_of
from inferforge.errors import BadInput, placed
from inferforge.guard.secrets import refuse_secrets
from inferforge.playbooks.read import playbook
from inferforge.points.dimensions import apply_changes, plain
from inferforge.points.schema import Point
from inferforge.records.blobs import digest
from inferforge.store.store import new_id
from inferforge.tasks import freeze, globs, own_files
from inferforge.tasks.contract import (
    ANY,
    Accuracy,
    Contract,
    Draft,
    Exit,
    Guide,
    Kernel,
    LmEval,
    Plugin,
    Tightening,
)


class Frozen(NamedTuple):
    """A Task that is ready to be recorded."""

    id: str
    contract: Contract
    datasets: dict[str, bytes]
    guide: bytes = b""  # the text of its Playbook


def check_usable(point: Point) -> Point:
    """What a Point must meet beyond its own chain: its engine takes it, and it holds no secret."""
    refuse_secrets(plain(point))
    engine_of(point).check(point)
    return point


def read_point(path: Path) -> Point:
    document = read_document(path)
    with document.blame():
        return check_usable(to_point(document.data))


def freeze_draft(draft: Draft, root: Path) -> Frozen:
    draft, contents = _datasets(_with_plugins(draft), root)
    contents |= _check_files(draft, root)
    book = playbook(root, draft.type, draft.playbook)
    gates = tuple(dict.fromkeys((*draft.human_gates, *(book.human_gates or ()))))
    draft = replace(draft, human_gates=gates, guard=draft.guard.plus(book.guard or Tightening()))
    if book.artifacts and not (draft.exit.artifacts or draft.verification or draft.acceptance):
        draft = replace(draft, exit=Exit(book.artifacts))
    contract = freeze.freeze(draft, {path: digest(data) for path, data in contents.items()})
    assert book.first and book.text
    contract = replace(contract, guide=Guide(draft.playbook or draft.type, book.first, digest(book.text.encode())))
    refuse_secrets(plain(contract))
    if point := contract.context.point:
        for name, values in contract.scope.may_change.items():
            for value in () if values == ANY else values:
                _check_value(point, name, value)
    return Frozen(new_id(), contract, contents, book.text.encode())


def _with_plugins(draft: Draft) -> Draft:
    checks = dict(draft.verification)
    for name, check in checks.items():
        if isinstance(check, Plugin):
            from inferforge.verify.checks.plugin import pinned

            checks[name] = pinned(check, ("verification", name))
    return replace(draft, verification=checks)


def _datasets(draft: Draft, root: Path) -> tuple[Draft, dict[str, bytes]]:
    """Their contents, and the Draft with what they settle spelt out."""
    contents, checks = {}, dict(draft.verification)
    for path, check, at in freeze.datasets(draft):
        with placed(*at):
            if isinstance(check, LmEval):
                contents[check.archive] = lm_tasks.pack(root, path)
                continue
            contents[path] = data = datasets.read_file(root / Path(path).expanduser())
        try:
            if isinstance(check, Accuracy):
                checks[str(at[1])] = _scorable(check, data)
            else:
                datasets.read_prompts(data, path)
        except BadInput as error:
            raise Located(error.message, error.hint) from None
    return replace(draft, verification=checks), contents


def _scorable(check: Accuracy, data: bytes) -> Accuracy:
    from inferforge.verify.checks.accuracy import Quiz

    if not check.scoring and has_options(data, check):
        check = replace(check, scoring="choice")
    Quiz(check, data)
    return check


def _check_files(draft: Draft, root: Path) -> dict[str, bytes]:
    """The `files` of the checks that have no repo, and the inputs of kernels that the workspace holds."""
    contents: dict[str, bytes] = {}
    for name, check in draft.verification.items():
        for key in ("inputs", "held_out") if isinstance(check, Kernel) else ():
            if (path := getattr(check, key)) and (key == "held_out" or (root / path).exists()):
                with placed("verification", name, key):
                    contents[path] = read_bytes(root / path, MEGABYTE)
        for number, glob in enumerate(own_files.in_workspace(check)):
            top, is_own = root / globs.top(glob), globs.matcher([glob])
            paths = [os.path.relpath(path, root) for path in (top, *top.rglob("*")) if path.is_file()]
            found = [
                path for path in paths if is_own(path) and not re.search(r"^(\.git|\.forge|journal)/|__pycache__", path)
            ]
            with placed("verification", name, "files", number):
                if not found:
                    raise BadInput(
                        f'"{glob}" matches no file in the workspace.', "If it is in a repo, name that in repo."
                    )
                contents |= {path: read_bytes(root / path, datasets.MAX_BYTES) for path in found}
    return contents


def _check_value(point: Point, name: str, value: object) -> None:
    try:
        check_usable(apply_changes(point, {name: value}))
    except BadInput as error:
        if error.rule != "P2":  # the Scope has judged those
            error.at = ("scope", "may_change", name)
            raise
