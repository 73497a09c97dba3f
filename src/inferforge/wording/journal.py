"""The Journal's entries in words."""

from inferforge.journal.books import Cells
from inferforge.journal.entries import Entry, layouts
from inferforge.points.metrics import KERNEL, SERVING, Metric
from inferforge.points.units import show_figure

_TELLING = ("output_throughput", "ttft.mean", "ttft.p99", "tpot.mean")


def unit(metric: str) -> str:
    return (SERVING | KERNEL).get(metric, Metric()).unit


def metrics(cells: Cells) -> list[str]:
    return list(dict.fromkeys(name for figures in cells.values() for name in figures))


def short_point(entry: Entry) -> list[str]:
    """Its model, GPU, parallelism and engine, as far as they are known."""
    known = entry.dimensions
    engine = [known.get("runtime.engine"), known.get("runtime.version")]
    parts = [str(known.get("model.id", "")).rpartition("/")[2], known.get("accelerator.model"), *layouts(known)]
    parts.append(" ".join(str(each) for each in engine if each and each != "command"))
    return [str(each) for each in parts if each]


def span(cells: Cells) -> tuple[str, str]:
    """For figures that no gate judged: the range of the most telling metric, and what that is."""
    names = metrics(cells)
    name = next((each for each in _TELLING if each in names), names[0])
    values = [figures[name] for figures in cells.values() if name in figures]
    ends = dict.fromkeys(show_figure(end(values), unit(name)) for end in (min, max))
    return " to ".join(ends), name + f" in {len(values):,} cells" * (len(values) > 1)
