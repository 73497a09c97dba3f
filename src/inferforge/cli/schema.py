"""`iforge schema`"""

import json

import click

from inferforge.cli.common import Result, command


@command(name="schema")
@click.argument("kind", metavar="KIND", type=click.Choice(["point", "task", "forge"]))
def schema_(kind: str) -> Result:
    """Print the JSON Schema of a point, task or forge file, for editors.

    The files that `init`, `task new --type` and `point capture` write name theirs on their first line, where
    yaml-language-server finds it. In another file, write this, with the path from that file:

    \b
    # yaml-language-server: $schema=.forge/schemas/task.json
    """
    from inferforge.config.schemas import schema

    found = schema(kind)
    return Result(found, json.dumps(found, indent=2).splitlines)
