"""Which files belong to a `command` check, and so are never the candidate's to change."""

import posixpath
import re
from collections.abc import Callable, Iterable

from inferforge.tasks.contract import CheckSpec, Command, Draft, Kernel
from inferforge.tasks.globs import matcher, tidy

# What decides which tests run and how, or stands in for the runner. It is the check's, whatever `files` says.
_CONFIGURATION = (
    "conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini setup.cfg pyproject.toml noxfile.py "
    "sitecustomize.py sitecustomize usercustomize.py pytest.py pytest _pytest unittest.py unittest "
    "*.dist-info *.egg-info"
)
_TESTS = "test tests test_*.py *_test.py"  # where a check lists no files
_SCRIPT = re.compile(
    r"(?:^|[;&|(\n]|\b(?:python[\d.]*|(?:ba|z)?sh|source|exec|torchrun)(?:\s+-[^cm\s]\S*)*)\s*(?:\w+=\S*\s+)*"
    r"(?:-m\s+(?P<module>[\w.]+)|(?!\S*(?:python[\d.]*|/sh|/bash)\s)(?P<path>[\w./-]*[./][\w./-]+))"
)


def in_workspace(spec: CheckSpec) -> tuple[str, ...]:
    """The globs of those that lie in the workspace, and in no repo."""
    return (spec.files or ()) if isinstance(spec, Command) and not spec.repo else ()


def of_check(spec: Command | Kernel, draft: Draft) -> Callable[[str, str], bool]:
    """A test of (repo, path). A check with no repo may reach into any, and its `files` are the workspace's."""
    usual = _CONFIGURATION.split() + (_TESTS.split() if spec.files is None or not spec.repo else [])
    is_own = matcher([*(f"**/{name}" for name in usual), *((spec.files or ()) if spec.repo else ())])
    return lambda repo, path: spec.repo in (None, repo) and is_own(path)


def changed_scripts(spec: Command, draft: Draft, changed: Iterable[str]) -> list[str]:
    """The changed files that the command runs as programs, where the Contract does not say whose they are.

    To run the candidate's would let it pass itself; to run the baseline's might leave its change untested.
    """
    scripts = ["Makefile"] if re.search(r"(^|[\s;&|(])make\b", spec.run) else []
    for found in _SCRIPT.finditer(spec.run):
        module = (found["module"] or "").replace(".", "/")
        scripts += [f"{module}.py", f"{module}/__main__.py"] if module else [posixpath.normpath(found["path"])]
    is_own, named = of_check(spec, draft), set(map(tidy, draft.scope.paths))
    return [
        path
        for path in changed
        if path not in named
        and not is_own(*path.split("/", 1))
        and any(f"/{path}".endswith(f"/{script}") or script.endswith(f"/{path}") for script in scripts)
    ]
