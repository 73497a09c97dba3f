"""Each file that the manual shows is read by the real reader. A part of one is first put into a whole one."""

import json
import re

import pytest
from support.examples import CHAT, data
from support.manual import PAGES, blocks
from support.upstream import git, new_repo

from inferforge.capability.decisions import read_decisions
from inferforge.config.forge import Settings, read_settings
from inferforge.config.yamlfile import parse
from inferforge.errors import BadInput
from inferforge.playbooks.read import Playbook, playbook
from inferforge.points.schema import Point
from inferforge.skills.read import read_folder
from inferforge.tasks.contract import Draft

# By words that they hold.
NOT_READ = {"nodeSelector:": "it is for Kubernetes", "kind: plugin": "it needs examples/plugin to be installed"}
TASK = {"title": "A Task", "type": "code", "goal": "Go faster.", "context": {"point": "points/chat.yaml"}}
REPOS = {"python/sglang/srt/layers/moe/top.py": "", "csrc/gemm.cu": "", "ops/norm.py": "", "test/test_it.py": ""}
SHOWN = [(page, block) for page in PAGES for block in blocks(page) if block.language in ("yaml", "markdown", "csv")]


def is_part_of(struct, documents):
    return set(documents[0]) <= set(struct.__struct_fields__)


@pytest.fixture
def read(workspace):
    def run(*words, name, text):
        workspace.prepare(*words, workspace.write(name, text))

    def new(**draft):
        return workspace.json("task", "new", workspace.write("new.yaml", json.dumps(TASK | draft)))[0]["id"]

    def read_markdown(text):
        if name := re.search(r"^name: (\S+)", text, re.MULTILINE):
            workspace.write(f"shown/{name[1]}/{'TOOL' if 'command:' in text else 'SKILL'}.md", text)
            assert name[1] in read_folder(workspace.root / "shown")
        else:
            workspace.write("playbooks/shown.md", text)
            playbook(workspace.root, "code", "shown")

    def read_yaml(text):
        documents = [each.data for each in parse(text, "the block")]
        if isinstance(first := documents[0], list):
            read_decisions(text.encode())
        elif "graph" in documents[-1]:
            workspace.write(f"{workspace.json('task', 'path', plan := new(type='plan'))['path']}/tasks.yaml", text)
            workspace.prepare("graph", "drafts", plan, "tasks.yaml")
        elif is_part_of(Settings, documents):
            read_settings(workspace.root / workspace.write("shown.yaml", text), repos)
        elif is_part_of(Point, documents):
            whole = data(CHAT) | {"topology": {}, "accelerator": {"model": "H100"}} | first
            run("point", "check", name="shown.yaml", text=json.dumps(whole))
        elif is_part_of(Playbook, documents):
            read_markdown(f"---\n{text}---\n")
        elif "title" in first:
            run("task", "new", name="shown.yaml", text=re.sub(r"[A-Z]+_ID", lambda _: new(), text))
        else:
            part = first if is_part_of(Draft, documents) else {"verification": first}
            context = TASK["context"] | {"repos": repos} | part.get("context", {})
            run("task", "new", name="shown.yaml", text=json.dumps(TASK | part | {"context": context}))

    for name in (repos := ["sglang", "deepgemm", "kernels"]):
        workspace.prepare("repo", "add", name, new_repo(workspace.root / "stack" / name, REPOS))
    git(workspace.root / "stack/sglang", "tag", "v0.5.23")
    workspace.write("points/chat.yaml", CHAT)
    workspace.write("shapes.py", "")
    workspace.write("data/gsm8k.jsonl", "".join(f'{{"question": "{n} + 1?", "answer": {n + 1}}}\n' for n in range(9)))
    readers = {"yaml": read_yaml, "markdown": read_markdown}
    readers["csv"] = lambda text: run("journal", "import", name="shown.csv", text=text)
    return lambda block: readers[block.language](block.text)


def test_each_is_taken_as_it_stands(read):
    refused = []
    for page, block in SHOWN:
        try:
            any(words in block.text for words in NOT_READ) or read(block)
        except BadInput as error:
            refused.append(f"{page}:{block.line}: {error}")
    assert not refused, "\n".join(refused)


def test_nothing_is_excused_that_the_manual_has_lost():
    assert [words for words in NOT_READ if not any(words in block.text for _, block in SHOWN)] == []
