import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.service import POINT
from support.upstream import commit, new_repo

from inferforge.errors import BadInput, ForgeError
from inferforge.git import git
from inferforge.ops import release
from inferforge.production import revisions
from inferforge.production.commands import fill
from inferforge.progress import Progress


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=20) | st.sampled_from(["$(id)", "{image}"])
)
def test_a_value_reaches_the_command_as_one_word(value):
    command = fill("printf '%s|' {image} --tag={image}", {"image": value})
    assert subprocess.run(["sh", "-c", command], capture_output=True).stdout.decode() == f"{value}|--tag={value}|"


def test_braces_of_the_shell_stay_and_a_placeholder_in_quotes_takes_only_a_plain_value():
    line = "kubectl get -o jsonpath='{.items}' ${percent} | awk '{print}' && ./roll \"{percent}\""
    assert fill(line, {"percent": "5"}) == line.replace('"{percent}"', '"5"')
    with pytest.raises(BadInput, match="within quotes"):
        fill('./roll "{image}"', {"image": "$(id)"})


def is_closed(text):
    with suppress(ValueError):
        return shlex.split(text) is not None
    return False


@given(st.text("'\"\\ a\n", max_size=5), st.sampled_from(["", "'", '"']))
def test_quotes_are_read_as_the_shell_reads_them(before, after):
    command = f"{before}{{image}}{after}"
    if is_closed(command) and is_closed(before):
        assert fill(command, {"image": "a b"}) == f"{before}'a b'{after}"
    else:
        with pytest.raises(BadInput, match="within quotes" if is_closed(command) else "never closed"):
            fill(command, {"image": "a b"})


def test_very_many_placeholders_within_quotes_are_filled():
    assert fill(f"'{'{percent} ' * 50_000}'", {"percent": "5"}) == f"'{'5 ' * 50_000}'"


def test_bad_settings_are_refused_at_their_line_and_nothing_is_made(desk):
    evaluation = desk.evaluated(ttft_ms=60)
    for key, value, message in (
        ("steps", [50, 5, 100], "percents that rise"),
        ("steps", [5, 50], "end at 100"),
        ("canary", "./roll {percent} {imgae}", 'Did you mean "{image}"'),
        ("canary", "./roll", "not told how much"),
        ("canary", "./roll '{percent}", "never closed"),
        ("rollback", "./undo --api-key hunter2hunter2", "holds a secret"),
        ("metrics", "ftp://127.0.0.1/metrics", "must start with http"),
        ("canary_metrics", desk.chat.metrics, "the whole service"),
        ("hold", "soon", "not a duration"),
        ("watch", ["ttft.p98 <= 1s"], "unknown metric"),
    ):
        desk.chat.declare(**{key: value})
        lines = (desk.root / "forge.yaml").read_text().splitlines()
        line = next(number for number, text in enumerate(lines, 1) if f'"{key}"' in text) + (key == "watch")
        with pytest.raises(BadInput) as refusal:
            release.release(desk.person, evaluation)
        assert f"forge.yaml:{line}: " in str(refusal.value) and message in str(refusal.value)
    desk.chat.declare(rollback=None)
    with pytest.raises(BadInput, match="no rollback command"):
        release.release(desk.person, evaluation)
    with pytest.raises(BadInput, match='Did you mean "chat"'):
        release.release(desk.person, evaluation, "caht")
    assert desk.store.query(lambda index: index.counts()) == {"verified": 2}


def test_the_shortest_declaration_and_the_example_are_enough(desk):
    extras = dict.fromkeys(("url", "canary_metrics", "hold", "min_requests"))
    desk.chat.declare(canary="./roll {image} {percent}", rollback="./undo", steps=[5, 100], **extras)
    shown = desk.ask().request.action
    for part in ("./roll '' 5", "5 min and 200 requests", "{image} is empty", "of the change in runtime.args.ttft-ms"):
        assert part in shown
    (desk.root / "forge.yaml").write_text((Path(__file__).parents[2] / "examples/service/forge.yaml").read_text())
    assert "Note" not in desk.ask().request.action  # asking reads no metrics


def test_an_image_is_only_ever_a_name(desk):
    for image in ("--kubeconfig=mine", "a;b"):
        with pytest.raises(ForgeError, match="not the name of an image"):
            release.release(desk.person, desk.evaluated(changes={"runtime.image": f"{image}@sha256:{'0' * 64}"}))


def test_an_approval_covers_each_file_that_a_command_names_but_not_its_output(desk):
    desk.chat.declare(canary="P={percent} kubectl apply -f points/prod.yaml;./roll >>undo", rollback="true")
    assert set(release.rollout.propose(desk.workspace, desk.ask()).course.scripts) == {"points/prod.yaml", "./roll"}


def test_a_watch_that_was_never_read_before_stops_no_other_command(desk):
    desk.chat.declare(watch=["p99 under a second"])
    assert release.services(desk.person)[0]["revision"] == 1


def test_only_an_evaluation_of_this_model_is_released(desk):
    (desk.root / "other.yaml").write_text(POINT.replace("id: mock", "id: other"))
    with pytest.raises(ForgeError, match="is of other, but chat serves mock"):
        desk.ask("other.yaml")
    integration = desk.store.load(desk.evaluated(ttft_ms=60)).imports[0].task
    with pytest.raises(ForgeError, match="of type integration"):
        release.release(desk.person, integration)


def test_a_baseline_that_was_never_productions_is_pointed_out(desk):
    (desk.root / "lab.yaml").write_text(POINT.replace("ttft-ms: 80", "ttft-ms: 80, page-size: 1"))
    assert "baseline was not production's in runtime.args.page-size" in desk.ask("lab.yaml").request.action


def test_code_that_lacks_a_hotfix_is_refused(desk):
    upstream = new_repo(desk.root.parent / "up", {"a": "1\n"})
    base, hotfix = git(upstream, "rev-parse", "HEAD"), commit(upstream, {"a": "2\n"})
    both = commit(upstream, {"b": "1\n"})
    git(upstream, "checkout", "--quiet", "-b", "faster", base)
    faster = commit(upstream, {"b": "1\n"})
    repos = desk.workspace.repos
    repo = repos.add("engine", str(upstream), "stack", None, Progress())
    repos.pin_base(repo, both)
    desk.chat.declare(base={"engine": base[:12]}, steps=[100], canary="echo {commits} {commit.engine} {revision} > got")
    assert revisions.current(desk.workspace, "chat").commits == {"engine": base}
    assert desk.release(base={"engine": base}, commits={"engine": hotfix}).state == "verified"
    assert (desk.root / "got").read_text() == f"engine={hotfix} {hotfix} 2\n"
    with pytest.raises(ForgeError, match=f"would undo: engine at {hotfix[:10]}"):
        desk.ask(base={"engine": base}, commits={"engine": faster})
    shown = desk.ask(base={"engine": base}, commits={"engine": both}).request.action
    assert f"{hotfix} → {both}" in shown and "baseline was not production's in engine" in shown
