"""`iforge worker`."""

import os

import click
import msgspec

from inferforge.cli import INTERRUPTED, fail
from inferforge.cli.common import COUNT, Result, caller, command
from inferforge.cli.graph_run import one_line_of, one_turn
from inferforge.errors import ForgeError
from inferforge.loop.driver import PATIENCE
from inferforge.ops.running import take_turn


@command()
@click.option("--slots", type=COUNT, default=4, metavar="N", show_default=True, help="Tasks at once, beside Releases.")
@click.option("--collect", metavar="TIME", help="Sample the Nodes from this host at this interval, like 1m.")
@click.option("--turn", hidden=True)
@click.option("--coordinate", hidden=True)
def worker(slots: int, collect: str | None, turn: str | None, coordinate: str | None) -> Result:
    """Run the team's Tasks in this clone, as Temporal hands them out, until it is interrupted."""
    if turn:
        return _turn(turn)
    from inferforge.ops import hosting

    if coordinate:
        return one_line_of(lambda: hosting.coordinate(caller(), coordinate))
    hosting.serve(caller(), slots, collect)
    stopped = ForgeError("interrupted.", f"Its loops go on for {PATIENCE} s, for the next worker of this clone.")
    os._exit(fail(stopped, INTERRUPTED))  # an ordinary exit would wait for threads, which may be waiting for a remote


def _turn(text: str) -> Result:
    """It imports nothing of Temporal's, which takes longer to load than a step does to take."""
    order, person = msgspec.json.decode(text), caller()
    person.syncs_itself, task, agent, usd = True, order["task"], order["agent"], order["usd"]
    return one_turn(lambda: take_turn(person, task, agent, usd, order["off"], tells=not order["is_turn"]))
