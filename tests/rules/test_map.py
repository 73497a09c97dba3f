import re

from support.rules import MAP, TESTS, listed

RULE = r"[PWTLVNSJGR]\d"


def test_each_documented_rule_has_tests_and_no_other_has():
    rows = re.findall(r"^\| (.+?) \|", (TESTS.parent / "docs" / "rules.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert {rule for row in rows for rule in re.findall(RULE, row)} == {*MAP}
    assert all(clauses and all(clauses.values()) for clauses in MAP.values())


def test_each_listed_test_exists():
    named = (test.split("::") for test in listed(*MAP))
    assert not [name for file, name in named if f"\ndef {name}(" not in (TESTS / file).read_text(encoding="utf-8")]


def test_each_rule_that_the_source_names_is_documented():
    source = "".join(path.read_text(encoding="utf-8") for path in (TESTS.parent / "src").rglob("*.py"))
    named = {*re.findall(r'\brule="(.*?)"', source), *re.findall(f'"({RULE})"', source)}
    assert named and named <= {*MAP}
