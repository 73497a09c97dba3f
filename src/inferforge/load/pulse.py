"""How well the client's event loop kept up."""

from time import perf_counter, thread_time

import msgspec

BEAT = 0.01
_STALL = 0.025  # a beat later than this is more than the scheduler's usual jitter
_WINDOW = 0.1
_FLAT_OUT = 0.9


class ClientLoad(msgspec.Struct, kw_only=True):
    """The load generator's own state during the measured requests."""

    seconds: float = 0.0
    cpu_share: float = 0.0  # of one core, which is all that the event loop can use
    busy_seconds: float = 0.0  # time in which it had no CPU to spare
    stalled_seconds: float = 0.0  # time lost in long delays of the loop
    lag_mean_ms: float = 0.0  # how long bytes that arrive at a random moment wait for the loop
    lag_max_ms: float = 0.0
    peak_concurrency: int = 0
    achieved_rate: float | None = None  # requests sent a second
    connections: int = 0
    resent: int = 0  # requests that met a connection just closed by the server
    starved: int = 0  # requests that failed for want of a file descriptor or a local port


class Pulse:
    """Fills in a ClientLoad from beats that should come every BEAT seconds."""

    def __init__(self, load: ClientLoad, now: float, cpu: float) -> None:
        self._load = load
        self._first = self._window = (now, cpu)
        self._last = now
        self._waiting = 0.0

    def beat(self, now: float, cpu: float) -> None:
        """Record a beat at the time `now`, when the loop's thread had used `cpu` seconds."""
        load = self._load
        lag = max(0.0, now - self._last - BEAT)
        self._last = now
        # The beat's lag is a sample of the wait during its period. What arrives during the lag waits half of it.
        self._waiting += lag * (BEAT + lag / 2)
        load.lag_max_ms = max(load.lag_max_ms, 1000 * lag)
        if lag > _STALL:
            load.stalled_seconds += lag
        if (span := now - self._window[0]) >= _WINDOW:
            if cpu - self._window[1] >= _FLAT_OUT * span:
                load.busy_seconds += span
            self._window = (now, cpu)
        if (seconds := now - self._first[0]) > 0:
            load.seconds = seconds
            load.cpu_share = (cpu - self._first[1]) / seconds
            load.lag_mean_ms = 1000 * self._waiting / seconds


def clocks() -> tuple[float, float]:
    """The time, and the calling thread's CPU time."""
    return perf_counter(), thread_time()
