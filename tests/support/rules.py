"""`pytest --rule T4` runs the tests that tests/rules/map.toml lists for a rule."""

import tomllib
from pathlib import Path

TESTS = Path(__file__).parents[1]
MAP = tomllib.loads((TESTS / "rules" / "map.toml").read_text(encoding="utf-8"))


def listed(*rules):
    return sorted({test for rule in rules for tests in MAP[rule].values() for test in tests})


def pytest_addoption(parser):
    parser.addoption("--rule", action="append", choices=list(MAP), help="run the tests of this rule of the method")


def pytest_configure(config):
    if config.option.rule:
        config.args = [f"{TESTS}/{test}" for test in listed(*config.option.rule)]
