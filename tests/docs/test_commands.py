"""Every `iforge` command that a reader is shown is one that the real CLI has, with those options and choices."""

import ast
import html
import re
from pathlib import Path

import click
import pytest
from support.manual import PAGES, blocks, commands, inline, readings, typed

from inferforge import cli
from inferforge.errors import BadInput

SOURCE = Path(cli.__file__).parents[1]
ANY = "…"


def fault(words, *, whole):
    """What the CLI makes of them, with nothing run. Unless `whole`, they may stop short, as a mention does."""
    command, words = cli.iforge, list(words)
    try:
        while isinstance(command, click.Group) and words and not words[0].startswith(("-", ANY)):
            name = words.pop(0)
            if not (command := command.get_command(click.Context(command), name)):
                return f'unknown command "{name}"'
        if isinstance(command, click.Group) and words[:1] == [ANY]:
            return None
        context = click.Context(command, **cli.iforge.context_settings | command.context_settings)
        values, extra, _ = command.make_parser(context).parse_args(words)
    except (click.BadOptionUsage, click.BadArgumentUsage) as error:
        return error.message if whole else None
    except (click.UsageError, BadInput) as error:
        return str(error)
    for parameter in command.params:
        given = values.get(parameter.name)
        given = [each for each in (given if isinstance(given, list | tuple) else [given]) if isinstance(each, str)]
        if whole and parameter.required and not given and "help" not in values:
            return f"{parameter.name} is missing"
        for value in given if isinstance(parameter.type, click.Choice) else ():
            if value not in parameter.type.choices and not value.isupper() and ANY not in value:
                return f'"{value}" is no choice of {parameter.name}'
    return f"{extra} is left over" if set(extra) - {ANY} else None


def faults(found, *, whole=False):
    return [(each, wrong) for each in found for words in readings(each) if (wrong := fault(words, whole=whole))]


def mentioned(page):
    """In a span, `task show` and `run --detach` are commands too."""
    context, found = click.Context(cli.iforge), []
    names = cli.iforge.list_commands(context)
    groups = [name for name in names if isinstance(cli.iforge.get_command(context, name), click.Group)]
    short = re.compile(rf"(?:{'|'.join(groups)}) [a-z]|(?:{'|'.join(names)}) (?:--?[a-z]|[A-Z])")
    for span in inline(page, "code_inline"):
        if not span.content.startswith("/"):  # that is said to an agent
            found += commands("iforge " * bool(short.match(span.content)) + span.content)
    return found


def hinted(text):
    """A message's command has no quotes around it, so it is taken to end where prose begins."""
    for found in re.findall(r"""(?:^ *|: |[`('>]|&& )(iforge [a-z][^`<\n]*)""", text, re.MULTILINE):
        for part in re.split(r"[.,;:] |[.,;]$|  |'\)", found):
            yield from commands(part)


def strings(path):
    """Those that can be shown, with ANY for what is filled in."""
    if path.suffix == ".html":
        return [html.unescape(re.sub(r"\{\{.*?\}\}", ANY, path.read_text()))]
    found, waiting = [], [ast.parse(path.read_text())]
    for node in waiting:
        if isinstance(node, ast.JoinedStr):
            found.append("".join(part.value if isinstance(part, ast.Constant) else ANY for part in node.values))
            waiting += [part for part in node.values if not isinstance(part, ast.Constant)]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            found.append(node.value)
        else:
            waiting += ast.iter_child_nodes(node)
    return found


@pytest.mark.parametrize("page", PAGES)
def test_those_of_the_manual(page):
    printed = [each for block in blocks(page) if block.language != "sh" for each in hinted(block.text)]
    assert faults(typed(page), whole=True) + faults(mentioned(page) + printed) == []


def test_those_of_the_playbooks_and_skills():
    pages = [str(path) for path in SOURCE.rglob("*.md")]
    found = [each for page in pages for each in (*typed(page), *mentioned(page))]
    assert len(found) > 50 and faults(found) == []


def test_those_of_the_hints_help_and_pages():
    paths = [*SOURCE.rglob("*.py"), *SOURCE.rglob("*.html")]
    found = {each for path in paths for text in strings(path) for each in hinted(text)}
    assert len(found) > 100
    assert faults(sorted(each for each in found if f"--{ANY}" not in each)) == []


@pytest.mark.parametrize(
    ("shell", "wrong"),
    [
        ("iforge status; iforge stats", "stats"),
        ("cd $(iforge task folder ID)/sglang", "folder"),
        ("iforge task show|lost ID", "lost"),
        ("iforge graph show \\\n  --format svg | dot", '"svg" is no choice'),
        ("iforge verify ID [--fast]", "--fast"),
        ("iforge graph drop ID", "reason is missing"),
        ("iforge task show ID ID", "left over"),
    ],
)
def test_a_wrong_one_is_noticed(shell, wrong):
    [(_, found)] = faults(commands(shell), whole=True)
    assert wrong in found
