"""--help, and the page that is made from it."""

import runpy
from pathlib import Path

import click

from inferforge.cli import glossary, iforge

ROOT = Path(__file__).parents[2]
SCRIPT = runpy.run_path(ROOT / "scripts" / "reference.py")


def parameters():
    top = click.Context(iforge, info_name="iforge")
    for ctx in SCRIPT["leaves"](top, iforge.list_commands(top)):
        yield from ((ctx.command_path.split()[1:], param) for param in SCRIPT["shown"](ctx.command))


def test_the_reference_is_up_to_date():
    assert (ROOT / "docs" / "commands.md").read_text(encoding="utf-8") == SCRIPT["page"](), "Run: make reference"


def test_every_option_and_argument_says_what_it_is():
    assert not [(path, each.name) for path, each in parameters() if (each.help or "[default").startswith("[default")]


def test_a_command_that_is_mistyped_is_answered_with_what_was_meant(forge):
    assert "Choose from: add, " in forge("node", "list", code=2)
    assert "iforge task accept?" in forge("accept", "x", code=2) and "iforge deny?" in forge("task", "deny", code=2)
    assert "Put the words in quotes." in forge("task", "tell", "x", "keep", "it", code=2)


def test_the_glossary_has_no_entry_that_nothing_uses():
    keys = ([key for key in glossary._keys(param, path) if key in glossary._ENTRIES] for path, param in parameters())
    assert {found[0] for found in keys if found} == glossary._ENTRIES.keys()
