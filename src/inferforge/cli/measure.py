"""`iforge ab` and `iforge bench`: measuring without a workspace."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from inferforge.cli.common import Result, caller, command
from inferforge.cli.terminal import one_line, progress, style, table, to_type
from inferforge.cli.traffic import api_key_option, traffic_from, traffic_options
from inferforge.errors import BadInput
from inferforge.points.metrics import LATENCIES, STATISTICS, THROUGHPUTS
from inferforge.points.units import show_figure

if TYPE_CHECKING:
    from inferforge.load.bench import Report


@command()
@click.argument("targets", nargs=-1, metavar="[POINT_FILE [POINT_FILE] | URL URL]")
@click.option(
    "--launch", metavar="SCRIPT", help="Take the baseline from this launch script, with its arguments if any."
)
@click.option("--set", "settings", multiple=True, metavar="DIMENSION=VALUE", help="What the candidate changes.")
@click.option("--gate", "gates", multiple=True, metavar="EXPR", help="[default: 'output_throughput >= +3%']")
@click.option("--accuracy", metavar="FILE", help="Check answers on this dataset, not against the baseline's.")
@click.option("--waive", multiple=True, metavar="NAME=REASON", help="Drop a P4 default gate.")
@click.option("--save", is_flag=True, help="Keep it, with its evidence, as a Task.")
@click.option("--node", "nodes", multiple=True, metavar="NAME", help="[default: any Node of its kind, or else here]")
@click.option("--model", help="With two URLs.  [default: the first that each lists]")
@api_key_option()
@traffic_options(grid=True)
def ab(waive: tuple[str, ...], **typed: Any) -> Result:
    """Is a change really faster? Measure it against its baseline, and judge.

    \b
      iforge ab --launch ./serve.sh --set runtime.args.chunked-prefill-size=16384 --input-len 4096
      iforge ab points/chat.yaml --set runtime.args.max-running-requests=8 --gate 'output_throughput >= +10%'
      iforge ab http://127.0.0.1:30000 http://127.0.0.1:30001
    """
    from inferforge.cli.verdicts import verdict_lines
    from inferforge.ops import ab as operation
    from inferforge.tasks.verdict import EXIT_CODES

    waived = {name.strip(): reason.strip() for name, _, reason in (each.partition("=") for each in waive)}
    if not all(waived.values()):
        raise BadInput("a waiver needs a reason.", "Write it like --waive 'latency=this is a batch job'.")
    own = {name: typed.pop(name) for name in operation.Comparison.__struct_fields__ if name in typed}
    verdict, task_id = operation.ab(caller(), operation.Comparison(**own, waive=waived, traffic=traffic_from(typed)))
    saved = [to_type(f"Saved as Task {task_id}", f"iforge task show {task_id}")] if task_id else []
    value = msgspec.structs.asdict(verdict) | {"task": task_id}
    return Result(value, lambda: [*verdict_lines(verdict), *saved], EXIT_CODES[verdict.verdict])


@command()
@click.argument("url")
@click.option("--model", help="[default: the first that the server lists]")
@traffic_options(grid=False)
@api_key_option()
@click.option(
    "--warmup",
    type=click.IntRange(min=0),
    default=1,
    metavar="N",
    show_default=True,
    help="Unmeasured requests.",
)
@click.option("--seed", type=int, metavar="N", help="Fixes prompts and arrivals.  [default: a new one]")
@click.option(
    "--timeout", type=float, default=600, metavar="SECONDS", show_default=True, help="Silence that fails a request."
)
def bench(url: str, dataset: Path | None, no_ignore_eos: bool, **typed: Any) -> Result:
    """Put load on an OpenAI-compatible server, and report throughput and latency.

    Exits 1 if a request failed, and 4 if the measurement cannot be trusted.
    """
    from inferforge.ops.bench import bench as operation

    given = {name: value for name, value in typed.items() if value is not None}
    workload, report = operation(url, dataset, progress, ignore_eos=not no_ignore_eos, **given)
    value = {name: part for name, part in msgspec.structs.asdict(report).items() if name != "requests"}
    value["workload"] = workload.without_prompts()
    load = f"{workload.rate:g} a second" if workload.rate else f"{workload.width:,} at a time"
    title = f"{workload.requests:,} requests, {load}, in {report.seconds:.1f} s"
    return Result(value, lambda: _report_lines(title, report), 4 if report.problems else 1 if report.errors else 0)


def _report_lines(title: str, report: "Report") -> Iterator[str]:
    metrics = report.metrics
    totals = [[name, show_figure(metrics[name], unit)] for name, unit in THROUGHPUTS.items()]
    totals += [[name, show_figure(metrics[name], "share")] for name in ("error_rate", "cache_hit_rate")]
    totals += [["media_tokens", f"{report.media_tokens:,} a request"]] if report.media_tokens else []
    rows = [[style(word, "dim") for word in ("ms", *STATISTICS)]]
    for name in LATENCIES:
        if name != "ttfa" or metrics["ttfa.mean"] != metrics["ttft.mean"]:
            rows.append([name, *(show_figure(metrics[f"{name}.{statistic}"]) for statistic in STATISTICS)])
    yield from (style(title, "bold"), *table(totals, right=(1,), indent="  "), "")
    yield from table(rows, right=range(1, 1 + len(STATISTICS)), indent="  ")
    remarks = [("error", f"{count:,} × {message}") for message, count in report.errors.items()]
    remarks += [("invalid", problem) for problem in report.problems] + [("note", note) for note in report.notes]
    yield from ("", *(f"{style(kind)}: {one_line(text, 500)}" for kind, text in remarks)) if remarks else ()
