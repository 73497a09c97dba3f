"""Points from launch scripts and servers, with the traffic that was asked for."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from inferforge.config.points import to_point
from inferforge.engines import capture, devices
from inferforge.load.endpoint import Endpoint
from inferforge.ops.caller import Caller, operation
from inferforge.ops.freezing import check_usable
from inferforge.points.dimensions import plain
from inferforge.points.schema import Point
from inferforge.points.traffic import with_defaults
from inferforge.workspace import root


class Traffic(msgspec.Struct, frozen=True):
    """What was typed on the command line, to go on top of a Scenario."""

    grid: dict[str, Any] = {}
    scenario: dict[str, Any] = {}
    tokenizer: str | None = None

    def onto(self, data: dict[str, Any]) -> Point:
        scenario = data.get("scenario") or {"traffic": with_defaults(self.grid, has_dataset="dataset" in self.grid)}
        grids = scenario["traffic"]
        merged = [self._onto_grid(grid) for grid in grids] if isinstance(grids, list) else self._onto_grid(grids)
        scenario |= self.scenario | {"traffic": merged}
        model = data["model"] | ({"tokenizer": self.tokenizer} if self.tokenizer else {})
        if media := [kind for kind in ("image", "video") if f"{kind}s" in self.grid]:
            model.setdefault("modalities", ["text", *media])
        return to_point(data | {"scenario": scenario, "model": model})

    def _onto_grid(self, grid: dict[str, Any]) -> dict[str, Any]:
        displaced = {"concurrency": ["concurrency_per_rank"], "rate": ["concurrency", "concurrency_per_rank"]}
        gone = [old for new, olds in displaced.items() if new in self.grid for old in olds]
        return {key: value for key, value in grid.items() if key not in gone} | self.grid


def is_url(text: str) -> bool:
    return "://" in text or (
        text.rpartition(":")[2].partition("/")[0].isdigit() and ":" in text and not Path(text).exists()
    )


@operation("person")
def capture_point(
    caller: Caller, source: str, traffic: Traffic, api_key: str | None = None, accelerator: str | None = None
) -> tuple[Point, capture.Captured]:
    """`source` is a URL, a script, or a script with its arguments."""
    from inferforge.nodes import claims

    workspace = root.locate(caller.cwd)
    gpu_nodes = bool(workspace and any(node.gpus for node in claims.nodes(workspace).values()))
    if is_url(source):
        captured = capture.from_server(Endpoint(url=source, api_key=api_key))
    else:
        script, *arguments = _script_and_arguments(source)
        captured = capture.from_script(Path(script), arguments, caller.root, gpu_nodes=gpu_nodes)
    if accelerator:
        captured.data["accelerator"] = {"model": accelerator}
    point = check_usable(traffic.onto(plain(captured.data)))
    if workspace and (free := devices.unconfined(point)) != point and devices.goes_to_nodes(point, workspace):
        captured.notes.append("The script's choice of GPUs is left out: on a Node, it gets those that are claimed.")
        return free, captured
    return point, captured


def _script_and_arguments(source: str) -> list[str]:
    with suppress(ValueError):
        if not Path(source).exists() and (words := shlex.split(source)) and Path(words[0]).is_file():
            return words
    return [source]
