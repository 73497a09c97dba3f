"""The tutorial's blocks, exactly as written, in one bash. A `text` block holds lines that the one before it prints."""

import os
import re
import signal
import subprocess
from http.cookiejar import CookieJar
from pathlib import Path
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest
from support.manual import ROOT, blocks
from support.project import put_iforge_on_path
from support.upstream import git

DONE = "-- the block has ended --"
# Ids, dates, and figures that are no gate's limit.
VARYING = r"(?m)^[a-z0-9]{8}(?=  \d|  verified)|\d{4}-\d\d-\d\d|(?<!= )(?<![^ (])[+-]?[\d.]+(?=%|pt)"


def shape(text):
    return [" ".join(line.split()) for line in re.sub(VARYING, "_", text).splitlines()]


def visit(link):
    with build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar())).open(link) as answer:
        return answer.read().decode()


def enter(shell, block, pages):
    """What it prints. The dashboard is opened, and then stopped as Ctrl-C stops it."""
    print(f"{block}echo '{DONE}'", file=shell.stdin, flush=True)
    printed = ""
    while (line := shell.stdout.readline()) != f"{DONE}\n":
        assert line, f"bash stopped in:\n{block}\n{printed}"
        printed += line
        if link := re.match(r"Open (http://127\.0\.0\.1:\S+)", line):
            pages.append(visit(link[1]))
            os.killpg(shell.pid, signal.SIGINT)
    return printed


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_newcomer_can_follow_it_to_the_letter(forge):
    put_iforge_on_path(forge)
    Path(forge.env["GIT_CONFIG_GLOBAL"]).write_text("[user]\nname = Ann\nemail = ann@example.invalid\n")
    pipe, pages, printed = subprocess.PIPE, [], ""
    streams = {"stdin": pipe, "stdout": pipe, "stderr": subprocess.STDOUT, "text": True}
    env = forge.env | {"HOME": str(forge.root)}
    with subprocess.Popen(["bash", "-euo", "pipefail"], cwd=ROOT, env=env, start_new_session=True, **streams) as shell:
        enter(shell, "trap : INT\n", pages)  # as a terminal's shell outlives Ctrl-C
        for block in blocks("docs/tutorial.md"):
            if block.language == "sh":
                printed = enter(shell, block.text, pages)
            else:
                assert [line for line in shape(block.text) if line not in "\n".join(shape(printed))] == [], printed

    [inbox] = pages
    assert "Split the prefill" in inbox and "Fuse the row kernel" in inbox
    engine = forge.root / "iforge-tutorial/engine"
    [branch] = git(engine, "branch", "--list", "--format=%(refname:short)", "forge/*").split()
    assert git(engine, "diff", "--name-only", "main", branch).split() == ["kernels.py"]
    assert git(engine, "rev-list", "--count", "main").strip() == "1"
