"""The `decisions` check: the Skills are well formed, the decisions account for them, and their citations are real."""

from collections.abc import Iterator

from inferforge.capability import copy, rules
from inferforge.capability.rules import Decision
from inferforge.config.text import decode
from inferforge.config.yamlfile import parse
from inferforge.errors import BadInput, ForgeError
from inferforge.points.convert import convert
from inferforge.progress import Progress
from inferforge.skills import versions
from inferforge.skills.read import Items
from inferforge.tasks.contract import DECISIONS, SKILLS, Decisions
from inferforge.tasks.state import Task
from inferforge.verify.arms import Arm
from inferforge.verify.checks.base import Check
from inferforge.verify.checks.citations import CITATION, SHOWN, look_up
from inferforge.verify.code import printable
from inferforge.verify.sample import Sample
from inferforge.workspace.root import Workspace


def read_decisions(data: bytes) -> list[Decision]:
    found: list[Decision] = []
    for document in parse(decode(data, DECISIONS), DECISIONS):
        with document.blame():
            many = isinstance(document.data, list)
            found += convert(document.data, tuple[Decision, ...]) if many else [convert(document.data, Decision)]
    return found


def decisions_of(workspace: Workspace, task: Task) -> list[Decision]:
    """Those that a Capability Task was verified with."""
    return read_decisions(workspace.store.journal.blobs.get(task.verdicts[-1].artifacts[DECISIONS]))


class DecisionsCheck(Check):
    spec: Decisions

    def run(self, arm: Arm, seed: int, progress: Progress) -> Sample:
        workspace, code = Workspace(self.setting.root), self.setting.code
        assert code
        try:
            new = copy.items_at(workspace, code.commits["candidate"][SKILLS])
            if (data := self.setting.documents().get(DECISIONS)) is None:
                raise BadInput(f"{DECISIONS} is not written yet.")
            decisions = read_decisions(data)
        except BadInput as error:
            return Sample(failure=str(error))
        old = versions.load(workspace, self.spec.baseline)
        folders, repos = tuple(f"{copy.path_of(key)}/" for key in old | new), workspace.repos.all()
        strays = [printable(path) for path in code.changes[SKILLS] if not path.startswith(folders)]
        faults = [
            *(f"{SKILLS}/{path} is part of no Skill or Tool." for path in strays),
            *(f'there is no repo "{new[k].repo}".' for k in new.keys() - old if new[k].repo not in ("", *repos)),
            *rules.faults(decisions, old, new, every_skill=self.spec.every_skill),
            *(fault for each in decisions for fault in self._unfounded(each, old, new)),
        ]
        notes = [f"Decided: {each.line}." for each in decisions]
        notes += [f"{key} is protected: read its change with care." for key in rules.guarded(old, new)]
        return Sample(failure="\n".join(faults[:SHOWN]) or None, notes=[] if faults else notes)

    def _unfounded(self, decision: Decision, old: Items, new: Items) -> Iterator[str]:
        citations = [" ".join(found[0].split()) for found in CITATION.finditer(decision.evidence)]
        for citation in citations:
            try:
                look_up(citation, self.setting.recorded)
            except ForgeError as error:
                yield f"{decision.line}: {citation}: {error.message}"
        for key in () if citations else sorted({*decision.covers} & {*rules.guarded(old, new)}):
            yield f"{decision.line}: {key} is protected, so the evidence must cite a record, like [task ID] (S4)."
