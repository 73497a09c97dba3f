import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.examples import contract

from inferforge.tasks.contract import Command
from inferforge.tasks.globs import matcher
from inferforge.tasks.own_files import changed_scripts


@pytest.mark.parametrize(
    ("glob", "matches", "misses"),
    [
        ("r/moe/**", ["r/moe/a.py", "r/moe/x/y.py"], ["r/moe2/a.py", "r/moe"]),
        ("./r/moe/", ["r/moe/x/y.py", "r/moe"], ["r/moe2/a.py"]),
        ("r/*.py", ["r/a.py", "r/.a.py"], ["r/x/a.py", "r/apy"]),
        ("*a" * 30 + "*b", ["a" * 99 + "b"], ["a" * 99]),
        ("**/a/" * 30 + "b", ["a/" * 99 + "b"], ["a/" * 99]),
        ("r/*", ["r/a.py"], ["r/x/a.py"]),
        ("r/**/*.cu", ["r/a.cu", "r/x/y/a.cu"], ["r/a.cuh"]),
        ("r/E=8,[1,2]+?.json", ["r/E=8,[1,2]+a.json"], ["r/E=8,1a.json"]),
    ],
)
def test_patterns_match_what_they_look_like(glob, matches, misses):
    assert list(map(matcher([glob]), matches + misses)) == [True] * len(matches) + [False] * len(misses)


@given(
    st.lists(st.text("ab.[(+\\\n$", min_size=1).filter(lambda name: name.strip(". \n") == name), min_size=1, max_size=4)
)
def test_a_plain_path_matches_itself_and_no_sibling(names):
    path = "/".join(names)
    assert matcher([path])(path) and matcher(["**"])(path)
    assert not matcher([path])(path + "x") and not matcher([])(path)


@pytest.mark.parametrize(
    ("run", "script"),
    [
        ("python bench.py src/kernel.py", "bench.py"),
        ("A=1 /opt/env/bin/python3.12 -u -O tools/bench.py", "tools/bench.py"),
        ("cd tools && ./bench.py --fast", "tools/bench.py"),
        ("timeout 60 bash -e tools/bench.py | tail -1", "tools/bench.py"),
        ("python -m tools.bench", "tools/bench.py"),
        ("torchrun --nproc-per-node=2 bench.py", "bench.py"),
        ("make -j check", "Makefile"),
        ("ruff check src/kernel.py", None),
        ("cc src/kernel.c -o k && ./k", None),
    ],
)
def test_the_script_that_a_command_runs_is_told_from_the_code_that_it_tests(run, script):
    changed = [f"r/{path}" for path in ("src/kernel.py", "src/kernel.c", script or "README")]
    assert changed_scripts(Command(run=run, repo="r"), contract(), changed) == [f"r/{script}"] * bool(script)
