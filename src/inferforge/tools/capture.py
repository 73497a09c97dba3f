"""Having SGLang trace a few steps of prefill, and then of decode, while our load generator drives it.

SGLang's own `profile_by_stage` is not used: it stays armed if a stage never comes, and under other traffic it starts
its profiler twice.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from inferforge.engines.sglang import server_info
from inferforge.errors import ForgeError
from inferforge.load.bench import bench
from inferforge.load.connection import Exchange
from inferforge.load.endpoint import Endpoint, Unreachable, call
from inferforge.load.tokenizer import Tokenizer
from inferforge.load.workload import Workload
from inferforge.progress import Labelled, Progress

EXPORT_SECONDS = 900  # SGLang answers nothing while it writes a trace
RANK_SECONDS = 60  # how much later than the first a rank's trace may be
_NEVER = 1 << 62


class _Enough(Exception):
    """The trace is being written, so the rest of the load is not needed."""


class Profiler:
    """`folder` is where the server writes. Only the names and sizes in it are looked at."""

    def __init__(self, endpoint: Endpoint, folder: Path, steps: int, *, stacks: bool, admin_key: str | None) -> None:
        self._endpoint, self._folder = endpoint, folder
        self._admin = replace(endpoint, api_key=admin_key or endpoint.api_key)
        self._request = {"output_dir": str(folder), "num_steps": steps, "with_stack": stacks, "record_shapes": stacks}

    def capture(self, workload: Workload, tokenizer: Tokenizer | None, progress: Progress) -> list[str]:
        """Returns what the reader should know about it."""
        ranks = _ranks(server_info(self._endpoint))
        # A second start would spoil a capture that is under way, but one for a later step is refused.
        self._post("/start_profile", {"start_step": _NEVER})

        def load(traffic: Workload, label: str, window: _Window | None = None) -> Iterator[str]:
            seed = workload.seed + time.monotonic_ns()  # new prompts each time, or they would be found in the cache
            watcher = window or Labelled(progress, label)
            traffic = replace(traffic, warmup=0, seed=seed)
            if window and traffic.prefix_len:
                bench(self._endpoint, _common_prefix(traffic), tokenizer, progress)
            report = bench(self._endpoint, traffic, tokenizer, watcher, window.watch if window else None)
            if report.metrics["error_rate"] == 1:
                message = f"every request failed, while {label}: {next(iter(report.errors))}"
                raise ForgeError(message, "Check the traffic, and the server's log.")
            return (f"{count:,} requests failed, while {label}: {error}" for error, count in report.errors.items())

        notes = [*load(_warm_up(workload), "warming up")]
        stages = {"prefill": replace(workload, output_len=1)}
        if workload.output_len > 1:
            stages["decode"] = workload
        for stage, traffic in stages.items():
            label = f"tracing {stage}"
            progress.step(label)
            window = _Window(self, stage, traffic, Labelled(progress, label))
            try:
                with suppress(_Enough):
                    notes += load(traffic, label, window)
                    if not window.is_open:  # the load was over too soon to be caught in flight
                        window.open()
                        notes += load(traffic, label, window)
            finally:
                if window.is_open:
                    self._stop()
            notes += self._await(stage, ranks, progress)
        return notes

    def start(self, stage: str) -> None:
        self._post("/start_profile", self._request | {"profile_id": stage})

    def written(self, stage: str) -> dict[str, int]:
        return {file.name: file.lstat().st_size for file in self._folder.glob(f"{stage}-*.json.gz")}

    def _post(self, path: str, body: object) -> None:
        status, text = call(self._admin, path, method="POST", timeout=EXPORT_SECONDS, json=body)
        if status != 200:
            hint = "Another capture may be under way, or SGLANG_PROFILE_V2 be set. The server's log says which."
            said = self._admin.quotable(text.decode(errors="replace"))
            raise ForgeError(
                f"{self._admin.address}{path} answered HTTP {status}: {said}",
                "Give its admin key with --api-key-env." if status in (401, 403) else hint,
            )

    def _stop(self) -> None:
        """Ends the ranks that have not had their steps. It is refused if none is left, but only once all is written."""
        with suppress(Unreachable):
            call(self._admin, "/stop_profile", method="POST", timeout=EXPORT_SECONDS)

    def _await(self, stage: str, ranks: int, progress: Progress) -> list[str]:
        """The first rank has written its trace when it answers, but later pipeline stages may not have."""
        deadline, before, files = time.monotonic() + RANK_SECONDS, None, self.written(stage)
        if not files:
            raise ForgeError(
                f"the server left no trace in {self._folder}.",
                "If it is in a container, give --via a folder that both see. If it is a Task's, give the Task's id.",
            )
        while ranks > 1 and (files != before or (len(files) < ranks and time.monotonic() < deadline)):
            progress.status(f"waiting for traces: {len(files)} of {ranks}")
            time.sleep(0.5)
            before, files = files, self.written(stage)
        return [f"Only {len(files)} of {ranks} ranks left a trace of {stage}."] if len(files) < ranks else []


class _Window(Progress):
    """Follows a load: starts the profiler when the stage has come, and breaks the load off after it."""

    def __init__(self, profiler: Profiler, stage: str, traffic: Workload, inner: Progress) -> None:
        self._profiler, self._stage, self._traffic, self._inner = profiler, stage, traffic, inner
        self._exchanges: Sequence[Exchange] = ()
        self.is_open = False

    def open(self) -> None:
        if not self.is_open:
            self.is_open = True  # first, so that an interrupt still stops it
            self._profiler.start(self._stage)

    def watch(self, exchanges: Sequence[Exchange]) -> None:
        self._exchanges = exchanges
        if self._stage == "prefill":
            self.open()

    def status(self, text: str) -> None:
        self._inner.status(text)
        if self.is_open and self._profiler.written(self._stage):
            raise _Enough
        # The batch is as full as it gets once every stream has a token, or the first request has left it.
        first = self._exchanges[: self._traffic.width]
        is_full = first and (all(each.times for each in first) or any(each.closed for each in first))
        if is_full and not all(each.closed for each in self._exchanges):
            self.open()


def _warm_up(workload: Workload) -> Workload:
    width = min(workload.concurrency or 8, workload.requests)
    return replace(workload, requests=width, concurrency=width, rate=None, output_len=min(workload.output_len, 4))


def _common_prefix(workload: Workload) -> Workload:
    """One request that leaves in the cache what all prompts share, and hardly more."""
    length = min(workload.input_len or 1, workload.prefix_len + 8)
    return replace(workload, requests=1, output_len=1, input_len=length, cache_reuse=workload.prefix_len / length)


def _ranks(info: dict[str, object]) -> int:
    """How many of the server's schedulers are on this machine."""

    def size(name: str) -> int:
        return value if isinstance(value := info.get(name), int) and value > 0 else 1

    replicas = 1 if info.get("enable_dp_attention") else size("dp_size")
    return max(1, size("tp_size") * size("pp_size") * replicas // size("nnodes"))
