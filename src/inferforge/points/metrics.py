"""What can be measured: each metric's name, unit and good direction."""

from inferforge.points.schema import Schema
from inferforge.points.units import SECONDS


class Metric(Schema, frozen=True):
    unit: str = ""
    better: int = 0  # +1 higher, -1 lower, 0 not known
    by_item: bool = False  # scored item by item, and so compared item by item

    @property
    def units(self) -> dict[str, float]:
        """The units that a gate may use, each as a multiple of the metric's own."""
        if self.unit == "ms":
            return {"": 1.0} | {name: size * 1000 for name, size in SECONDS.items()}
        return {"": 1.0, "%": 0.01} if self.unit == "share" else {"": 1.0, self.unit.lower(): 1.0}


THROUGHPUTS = {
    "output_throughput": "tok/s",
    "input_throughput": "tok/s",
    "total_throughput": "tok/s",
    "request_throughput": "req/s",
}
LATENCIES = ("ttft", "ttfa", "tpot", "itl", "e2e")
STATISTICS = ("mean", "p50", "p90", "p95", "p99", "max")

SERVING = {
    **{name + per: Metric(unit, +1) for name, unit in THROUGHPUTS.items() for per in ("", "_per_gpu")},
    **{f"{name}.{statistic}": Metric("ms", -1) for name in LATENCIES for statistic in STATISTICS},
    "error_rate": Metric("share", -1),
    "cache_hit_rate": Metric("share"),
    "server_cache_hit_rate": Metric("share"),
    "kv_capacity": Metric("tokens", +1),
    "accept_length": Metric("tokens", +1),
    "output_tokens": Metric(),
    "input_tokens": Metric(),
}
SCORE = Metric("share", +1, by_item=True)
KERNEL = {"time": Metric("ms", -1), "tflops": Metric("TFLOPS", +1), "bandwidth": Metric("GB/s", +1)}
STABILITY = {
    **dict.fromkeys(("error_rate", "latency_drift", "memory_growth", "answer_drift"), Metric("share", -1)),
    "restarts": Metric("", -1),
    "max_rate": Metric("req/s", +1),
}
