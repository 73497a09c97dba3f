"""The commands in each page's code blocks are run, in order, and their exit codes checked.

A page's scene prepares what its reader is taken to have. A page with none gets an empty workspace.
"""

import json
from functools import partial

import pytest
from support.colleagues import empty_remote, recorded
from support.evaluated import evaluated
from support.gpus import Gpus
from support.manual import PAGES, ROOT, readings, typed
from support.skilled import put
from support.stage import CODE, STUDY, Stage
from support.upstream import commit

# By the words that they hold. These are only parsed.
NOT_RUN = {
    "--container": "needs Docker, on a GPU host",
    "weights Qwen/": "needs the Hugging Face hub",
}
OWN_TEST = {"docs/tutorial.md": "test_tutorial.py runs it in bash"}
SCENES = {}


def scene(*pages):
    return lambda prepare: SCENES.update(dict.fromkeys(pages, prepare))


def is_run(command):
    return not any(words in command for words in NOT_RUN)


@scene("README.md")
def _(stage):
    stage.add_repo()
    stage.files["task.yaml"] = CODE
    stage.before["report"] = partial(stage.wait_for, "verified")
    stage.before["release"] = lambda: (stage.service(), evaluated(stage.root, ttft_ms=60))
    stage.before["sync"] = stage.team
    stage.codes["release"] = [5]


@scene("docs/ab.md")
def _(stage):
    stage.files |= {
        f"points/{name}.yaml": stage.point(**{"moe-runner-backend": name}) for name in ("triton", "deep_gemm")
    }
    launch = stage.files["serve.sh"]
    stage.files |= {"old.sh": launch, "new.sh": launch.replace("\n", " --max-running-requests 8\n")}
    stage.names["http://127.0.0.1:30000"] = partial(stage.server, "first")
    stage.names["http://127.0.0.1:30001"] = partial(stage.server, "second", **{"max-running-requests": 8})


@scene("docs/agents.md")
def _(stage):
    stage.add_repo()
    stage.files["task.yaml"] = CODE


@scene("docs/away.md")
def _(stage):
    stage.node(stage.host("gpu1"))
    stage.task(goal="Ask first.")


@scene("docs/bench.md")
def _(stage):
    stage.names |= dict.fromkeys(("127.0.0.1:30000", "https://llm.example.com"), stage.server("other"))
    stage.files["prompts.jsonl"] = "".join(f'{{"prompt": "Question {number}?"}}\n' for number in range(8))


@scene("docs/capability.md")
def _(stage):
    stage.before["capability --adopt"] = partial(put, stage.root / "skills", "mine", "Measure twice.")
    stage.codes |= {"capability --agent": [5], "verify": [5]}


@scene("docs/dashboard.md", "docs/journal.md", "docs/memory.md", "docs/wiki.md")
def _(stage):
    stage.fixture("results").measured()


@scene("docs/delivery.md")
def _(stage):
    stage.add_repo()
    first = stage.task(CODE)
    stage.solve()
    stage.forge.prepare("verify", first)
    merge = {"type": "integration", "context": {"imports": [first]}, "scope": {}, "acceptance": ["unit.speed >= 50"]}
    stage.files["delivery.yaml"] = CODE | merge
    stage.codes["run"] = [1]


@scene("docs/graph.md")
def _(stage):
    stage.service()
    stage.forge("release", evaluated(stage.root, ttft_ms=60), "--yes")
    stage.task(workstream="long-prefill")
    stage.names["CONSTRAINT"] = lambda: stage.forge.json("graph", "show")["constraints"][0]["id"]


@scene("docs/nodes.md")
def _(stage):
    for name in ("gpu1", "gpu2"):
        Gpus((host := stage.host(name)).bin, 4)
        stage.node(host)
    Gpus((big := stage.host("big")).bin, 8)
    (big.home / "venv/bin").mkdir(parents=True)
    (big.home / "venv/bin/activate").touch()
    stage.host("login")
    stage.task()
    stage.before["node claim"] = stage.task
    stage.names["git@example.com:team/registry.git"] = empty_remote(stage.home / "registry.git")


@scene("docs/overnight.md")
def _(stage):
    stage.task()


@scene("docs/planning.md")
def _(stage):
    def work():
        task_id = stage.task()
        for _ in range(3):
            stage.forge.prepare("exec", task_id, "--", "echo", "41% of a step")
        stage.write(f"{stage.forge.json('task', 'path', task_id)['path']}/more.yaml", STUDY)

    stage.add_repo()
    stage.before["graph propose"] = work
    stage.names["p-k3m9xq"] = lambda: stage.forge.json("graph", "proposals")[0]["id"]


@scene("docs/points.md")
def _(stage):
    stage.names["http://127.0.0.1:30000"] = partial(stage.server, "other")
    stage.before["point capture"] = (stage.root / "points/chat.yaml").unlink


@scene("docs/production.md")
def _(stage):
    stage.service()
    alert = {"status": "firing", "labels": {"alertname": "Slow", "service": "chat"}, "startsAt": "2026-08-31T14:00:00Z"}
    stage.files["alerts.json"] = {"alerts": [alert]}
    stage.names |= {"1m": "1s", "DIAGNOSIS": partial(stage.latest, "online_diagnosis"), "TASK": stage.names["CODE"]}
    stage.codes |= {"graph run": [5], "release": [5]}


@scene("docs/profile.md")
def _(stage):
    point = stage.point(ROOT / "tests/tools/tracing_engine.py")
    task_id = stage.task(context={"point": point}, scope={"may_change": {"runtime.args.attention-us": "any"}})
    stage.forge.prepare("task", "set", task_id, "runtime.args.attention-us=1000")
    stage.names["x8w5bz5p"] = task_id


@scene("docs/release.md")
def _(stage):
    stage.service()
    evaluated(stage.root, ttft_ms=60)
    stage.codes |= {"release": [5], "rollback": [5]}


@scene("docs/remote.md")
def _(stage):
    stage.node(stage.host("gpu1"))
    stage.write("weights/config.json", "{}")
    stage.files["points/chat.yaml"] = stage.point(model={"path": str(stage.root / "weights")})
    stage.task(goal="Ask first.")


@scene("docs/repos.md")
def _(stage):
    commit(upstream := stage.upstream(), {"test/registered/moe/test_moe.py": "def test_it(): pass"})
    stage.forge.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    stage.names["~/src/sglang"] = upstream
    stage.files["task.yaml"] = CODE
    stage.before["verify"] = stage.solve


@scene("docs/results.md", "examples/published/README.md")
def _(stage):
    def imported(title):
        found = stage.forge.json("journal", "search", "--type", "import")
        return next(each["id"] for each in found if title in each["title"])

    for name, page, speed in (("before", 1, 80), ("after", 64, 90)):
        server = {"model_path": "m", "launch_command": f"--model-path m --page-size {page}"}
        result = {"backend": "sglang", "dataset_name": "random", "max_concurrency": 4, "duration": 1, "completed": 8}
        result |= {
            "total_input_tokens": 512,
            "total_output_tokens": 128,
            "output_throughput": speed,
            "random_range_ratio": 1,
        }
        result |= {"random_input_len": 64, "random_output_len": 16}
        stage.files[f"{name}.jsonl"] = json.dumps(result | {"server_info": server})
    titles = {"i-52f26f0f": "before", "i-520bcc47": "after", "BASELINE": "baseline", "FINAL": "final"}
    stage.names |= {name: partial(imported, title) for name, title in titles.items()}
    stage.names["pp2.csv"] = ROOT / "examples/published/pp2.csv"


@scene("docs/skills.md")
def _(stage):
    stage.verified()
    put(stage.root / "skills", "moe-tuning", "Tune it.")
    stage.codes["skill check"] = [1]


@scene("docs/tasks.md")
def _(stage):
    scope = {"may_change": {"runtime.args.moe-runner-backend": ["deep_gemm"]}}
    stage.files["task.yaml"] = STUDY | {"context": {"point": stage.point()}, "scope": scope}
    stage.before["task accept"] = partial(stage.wait_for, "verified")


@scene("docs/teams.md")
def _(stage):
    stage.names["ID"], _ = recorded(stage.team().clone("bob"), "Begun")
    stage.before["run"] = partial(stage.fixture("workers"), "gpu1", stage.forge)


@scene("docs/topologies.md")
def _(stage):
    topology = {"architecture": "pd", "roles": {"prefill": {}, "decode": {}}}
    stage.files["pd.yaml"] = stage.point() | {"topology": topology, "runtime": {}}


@scene("docs/weights.md")
def _(stage):
    stage.node(stage.host("gpu-1"))
    stage.write("checkpoints/step-9000/config.json", "{}")
    stage.files["points/chat.yaml"] = stage.point(model={"path": "checkpoints/step-9000"})


@scene("examples/profiles/README.md")
def _(stage):
    (stage.root / "examples").symlink_to(ROOT / "examples")


@pytest.mark.parametrize("page", [page for page in PAGES if page not in OWN_TEST and any(map(is_run, typed(page)))])
def test_a_pages_commands_end_as_it_says(page, forge, request):
    stage = Stage(forge, request.getfixturevalue)
    try:
        SCENES.get(page, lambda _: None)(stage)
        for command in filter(is_run, typed(page)):
            for words in readings(command):
                stage.type(command, words)
    finally:
        forge("stop", "--all")
    assert not stage.before and not any(stage.codes.values()), "the scene expects a command that the page has lost"


def test_nothing_is_excused_or_prepared_that_the_manual_has_lost():
    commands = [command for page in PAGES for command in typed(page)]
    assert [words for words in NOT_RUN if not any(words in command for command in commands)] == []
    assert [page for page in SCENES | OWN_TEST if page not in PAGES or not typed(page)] == []
