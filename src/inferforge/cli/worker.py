"""`iforge worker`."""

import click
import msgspec

from inferforge.cli.common import COUNT, Result, caller, command
from inferforge.cli.terminal import one_line
from inferforge.errors import ForgeError
from inferforge.points.units import seconds


@command()
@click.option("--slots", type=COUNT, default=4, metavar="N", show_default=True, help="Tasks at once, beside Releases.")
@click.option("--collect", metavar="DURATION", help="Sample the Nodes from this host at this interval, like 1m.")
@click.option("--turn", hidden=True)
@click.option("--coordinate", hidden=True)
def worker(slots: int, collect: str | None, turn: str | None, coordinate: str | None) -> Result:
    """Run the team's Tasks in this clone, as Temporal hands them out, until it is interrupted."""
    if turn:
        return _turn(turn)
    from inferforge.ops import workers

    if coordinate:
        try:
            line, code = msgspec.json.encode(workers.coordinate(caller(), coordinate)).decode(), 0
        except ForgeError as error:
            line, code = one_line(error, 2000), error.exit_code
        return Result(line, lambda: [line], code)
    workers.serve(caller(), slots, seconds(collect) if collect else None)
    return Result(None, list)


def _turn(text: str) -> Result:
    """It imports nothing of Temporal's, which takes longer to load than a step does to take."""
    from inferforge.cli.graph_run import one_turn
    from inferforge.ops.running import take_turn

    order, person = msgspec.json.decode(text), caller()
    person.syncs_itself, task, agent, usd = True, order["task"], order["agent"], order["usd"]
    return one_turn(lambda: take_turn(person, task, agent, usd, order["off"], tells=not order["is_turn"]))
