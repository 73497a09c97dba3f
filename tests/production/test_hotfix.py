import pytest
from msgspec.structs import replace
from support.coding import CHECK
from support.service import POINT
from support.upstream import commit, git, new_repo

from inferforge.delivery.readiness import ready
from inferforge.errors import BadInput, ForgeError
from inferforge.ops import define, hotfix, running, signals, steer, work
from inferforge.ops.code import folder as task_folder
from inferforge.ops.hotfix import Wish
from inferforge.points.dimensions import apply_changes
from inferforge.production import revisions
from inferforge.tasks.events import Edge

WISH = Wish(goal="Mend it.", may_change={"runtime.args.ttft-ms": [40]}, gates=["ttft.p99 <= -20%"])
FILE = """\
goal: Mend it.
scope: {paths: [engine/speed]}
verification:
  unit: {kind: command, repo: engine, run: sh check.sh, files: [check.sh]}
acceptance: [unit.speed >= 42]
"""
RELEASED = """\
{key: e, title: E, type: evaluation, goal: Judge., workstream: decode, context: {point: prod.yaml},
 verification: {serve: {kind: serving}, stress: {kind: serving, point: stress.yaml},
                unit: {kind: command, run: ./old}, read: {kind: review}},
 acceptance: ["geomean(serve.output_throughput) >= +30%", "stress.ttft.p99[concurrency=64] <= -10%",
              stress.e2e.p99 <= 9s, unit]}
---
{title: R, type: release, goal: Ship., service: chat, context: {imports: [e]}}
"""


def from_file(oncall, text, subject="chat"):
    return hotfix.make(oncall.person, subject, Wish(oncall.root / oncall.forge.write("fix.yaml", text)))


def diagnosis_of(oncall):
    return signals.from_words(oncall.person, "chat", "It is slow", "ann")[0].id


def revise(oncall, *later):
    workspace = oncall.person.workspace
    revisions.book(workspace, "chat").append(oncall.person.actor, revisions.current(workspace, "chat"), *later)


def test_the_chain_is_whole_made_once_and_skips_nothing(oncall):
    diagnosis = diagnosis_of(oncall)
    words = "--goal", WISH.goal, "--may-change", "runtime.args.ttft-ms=40", "--gate", WISH.gates[0]
    ids = [each["id"] for each in oncall.forge.json("hotfix", diagnosis, *words)]
    code, _, evaluation, release = chain = hotfix.make(oncall.person, diagnosis, WISH)
    assert ([task.id for task in chain], len(oncall.ids())) == (ids, 5)
    assert [task.contract.type for task in chain] == ["code", "integration", "evaluation", "release"]
    assert code.edges == [Edge(diagnosis, code.id, "control", does="triggers")]
    assert [task.edges for task in chain[1:]] == [[Edge(ids[n], ids[n + 1], "handoff")] for n in range(3)]
    assert {row.id for row in ready(oncall.store)} == {diagnosis, code.id}
    assert ("serve.ttft.p99 <= -20%" in evaluation.contract.acceptance, release.contract.service) == (True, "chat")
    steer.drop(oncall.person, code.id, "a wrong idea")
    assert hotfix.make(oncall.person, diagnosis, WISH)[0].id != code.id


def test_a_chain_that_was_cut_short_is_finished_by_asking_again(oncall, monkeypatch):
    with monkeypatch.context() as patch:
        create = type(oncall.store).create
        patch.setattr(type(oncall.store), "create", lambda *a, **k: 1 / 0 if oncall.ids()[1:] else create(*a, **k))
        with pytest.raises(ZeroDivisionError):
            hotfix.make(oncall.person, "chat", WISH)
    assert sorted(task.id for task in hotfix.make(oncall.person, "chat", WISH)) == oncall.ids()
    assert len(oncall.ids()) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FILE + "context: {point: prod.yaml}", "fix.yaml:6: a Hotfix starts from production's own"),
        (FILE + "type: release", "fix.yaml:6: a Hotfix starts with a Code Task"),
        (FILE + "context: {repos: [engine]}", "not known which commit of engine production runs"),
        (FILE + "---\n" + FILE, "should hold one Task"),
        ("goal: Mend.\nacceptance: [ttft.p99 <= 1s]", "may change nothing"),
        ("goal: Mend.\nscope: {may_change: {runtime.args.x: any}}", "nothing would measure"),
        ("goal: Mend.\nscope: {may_change: {runtime.args.x: any}}\nacceptance: [ttfx <= 1s]", "fix.yaml:3: unknown"),
        ("goal: Mend.\nscope: [3]", "fix.yaml:2: "),
    ],
)
def test_a_fault_makes_no_task(oncall, text, message):
    with pytest.raises(BadInput, match=message):
        from_file(oncall, text)
    assert not oncall.ids()


def test_after_a_release_the_file_says_which_commit_production_runs_of_a_repo_that_was_not_in_it(oncall):
    upstream = new_repo(oncall.root.parent / "up", {"speed": "1\n", "check.sh": CHECK})
    deployed = git(upstream, "rev-parse", "HEAD")
    commit(upstream, {"unreleased": "work\n"})
    oncall.forge("repo", "add", "engine", upstream)
    with pytest.raises(BadInput, match=r"Say it in forge\.yaml"):
        from_file(oncall, FILE)
    revise(oncall, replace(revisions.current(oncall.person.workspace, "chat"), number=2))
    with pytest.raises(BadInput, match="Hotfix's file") as refused:
        from_file(oncall, FILE)
    advised = refused.value.hint.partition(": ")[2].replace("COMMIT", deployed)
    assert [task.contract.context.base for task in from_file(oncall, FILE + advised)[:3]] == [{"engine": deployed}] * 3


def test_only_a_person_makes_one(oncall):
    with pytest.raises(ForgeError, match="a person's decision"):
        hotfix.make(oncall.agent(diagnosis := diagnosis_of(oncall)), diagnosis, WISH)


def test_the_evaluation_keeps_what_production_was_released_on_even_after_a_rollback(oncall):
    oncall.forge.write("stress.yaml", POINT.replace("concurrency: 4, requests: 4", "concurrency: [64, 128]"))
    old, release = define.new(oncall.person, [oncall.root / oncall.forge.write("old.yaml", RELEASED)])
    now = apply_changes(old.baseline, {"runtime.args.ttft-ms": 60})
    second = revisions.Revision(2, now, task=release.id)
    revise(oncall, second, revisions.Revision(3, old.baseline), replace(second, number=4, task=None, restores=2))
    own = "verification: {serve: {kind: serving}, unit: {kind: command, run: ./new}}\nacceptance: [ttft.p99 <= -20%]"
    code, _, evaluation, _ = from_file(oncall, "goal: Mend.\nscope: {may_change: {runtime.args.x: [1]}}\n" + own)
    contract = evaluation.contract
    assert (code.baseline, contract.workstream) == (now, "decode")
    assert (contract.verification["unit"].run, contract.verification["unit_released"].run) == ("./new", "./old")
    assert contract.verification["stress"].point.runtime.args == {"ttft-ms": 60}
    assert "read" not in contract.verification
    kept = "geomean(serve.output_throughput) >= -5%", "stress.ttft.p99[concurrency=64] <= +5%", "stress.e2e.p99 <= 9s"
    assert {"serve.ttft.p99 <= -20%", "unit", "unit_released", *kept} <= {*contract.acceptance}
    assert "stress" not in hotfix.make(oncall.person, "chat", WISH._replace(inherit=False))[2].contract.verification


def test_a_fix_of_code_runs_from_productions_commit_with_its_verified_diagnosis(oncall):
    upstream = new_repo(oncall.root.parent / "up", {"speed": "1\n", "check.sh": CHECK})
    deployed = git(upstream, "rev-parse", "HEAD")
    commit(upstream, {"unreleased": "work\n"})
    oncall.forge("repo", "add", "engine", upstream)
    oncall.declare({"sandbox": "none"}, point=None, base={"engine": deployed})
    person, diagnosis = oncall.person, diagnosis_of(oncall)
    steer.open_block(person, diagnosis, "Look", "It is known")
    oncall.forge.write(person.workspace.task_folder(diagnosis) / "diagnosis.md", "The speed is 1.\n")
    with pytest.raises(ForgeError, match="approve"):
        work.verify(person, diagnosis, summary="The speed is 1.")
    steer.decide(person, diagnosis, True, "")
    assert work.verify(person, diagnosis).verdict == "pass"

    code, integration, evaluation, release = from_file(oncall, FILE, diagnosis)
    assert {edge.kind for edge in code.edges if edge.source == diagnosis} == {"handoff", "control"}
    folder = task_folder(person, code.id) / "engine"
    assert not (folder / "unreleased").exists()
    (folder / "speed").write_text("42\n")
    assert work.verify(person, code.id).verdict == "pass"
    assert [running.run(person, task.id).state for task in (integration, evaluation)] == ["verified"] * 2
    assert oncall.store.load(evaluation.id).origin == {"engine": deployed}
    steer.accept(person, evaluation.id)
    assert [row.id for row in ready(oncall.store)] == [release.id]

    revise(oncall, revisions.Revision(2, None, newer := {"engine": git(upstream, "rev-parse", "HEAD")}))
    again = from_file(oncall, FILE, diagnosis)[0]
    assert (again.contract.context.base, again.imports) == (newer, [])
