"""Runs at the start of each Python process under Verification, and notes which files it really loads.

It must work in the engine's Python, whatever that is, so it uses nothing of ours. It costs one comparison for
each import, and nothing afterwards.
"""

import os
import sys
from importlib import machinery


def _watch(log: str, root: str, modules: "list[str]") -> None:
    def hides_another(module: str) -> bool:
        if "." in module or module == "__main__":
            return False
        staged = os.environ["IFORGE_CODE"]
        outside = [path for path in sys.path if not os.path.abspath(path).startswith(staged)]  # noqa: PTH100
        return bool(getattr(machinery.PathFinder.find_spec(module, outside), "loader", None))

    def note(module: str, path: str) -> None:
        path = os.path.abspath(path)  # noqa: PTH100
        if path.startswith(root) or module.partition(".")[0] in modules:
            mark = "!" if path.startswith(root) and hides_another(module) else ""
            with open(log, "ab") as file:  # noqa: PTH123
                file.write(os.fsencode(f"{mark}{module} {path}\0"))

    def wrap(kind: type, method: str) -> None:
        original = getattr(kind, method)

        def loading(loader: machinery.SourceFileLoader, *args: object, **kwargs: object) -> object:
            note(loader.name, loader.path)
            return original(loader, *args, **kwargs)

        setattr(kind, method, loading)

    wrap(machinery.SourceFileLoader, "get_code")
    wrap(machinery.SourcelessFileLoader, "get_code")
    wrap(machinery.ExtensionFileLoader, "create_module")
    for script in getattr(sys, "argv", [])[:1]:
        if os.path.isfile(script):  # noqa: PTH113
            note("__main__", script)


def _run_the_one_that_this_hides() -> None:
    from importlib.util import module_from_spec

    others = [path for path in sys.path if path != os.path.dirname(__file__)]  # noqa: PTH120
    spec = machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if os.environ.get("IFORGE_LOADED"):
    _watch(os.environ["IFORGE_LOADED"], os.environ["IFORGE_ROOT"], os.environ["IFORGE_MODULES"].split())
_run_the_one_that_this_hides()
