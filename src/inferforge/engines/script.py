"""Reading a launch script as it would run from this shell. The guard, in contrast, must see every branch."""

import operator
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from fnmatch import fnmatchcase
from itertools import dropwhile
from pathlib import Path

from tree_sitter import Node

from inferforge.config.text import read_text
from inferforge.errors import BadInput
from inferforge.guard import shell, wrappers
from inferforge.guard.shell import Command, text_of

PASS_THROUGH = ("exec", "nohup", "env", "time", "setsid")
_SET_BY_BASH = re.compile(r"BASH\w*|HOST\w+|\w+TYPE|E?UID|PPID|RANDOM|SECONDS|LINENO|OPT[A-Z]{3}|SHELL\w*|\w*PWD")
_MAY_BE_EMPTY = re.compile(r"(\w+_)?(ARGS|FLAGS|OPTS|OPTIONS)")


class Script(shell.Reader):
    """It takes the branches that its variables decide, and follows what it sources or hands to a shell."""

    def __init__(self, path: Path, arguments: Sequence[str]) -> None:
        super().__init__(str(path), str(Path.cwd()), os.environ)
        self.values |= shell.positional(list(arguments))
        self.is_blind = False  # something that was not followed may have set any variable
        self.is_testing = False
        self.bracket = ""  # [ or [[, of the latest test
        self.returned: bool | None = False  # None if it may have

    def walk(self, node: Node, *, certain: bool) -> Iterator[Command]:
        if self.returned:
            return
        certain = certain and self.returned is not None
        taken = self._taken(node) if certain else None
        if taken is None:
            before = self.returned
            yield from super().walk(node, certain=certain)
            if node.type in ("subshell", "command_substitution"):  # a `return` in there ends only that
                self.returned = before
            return
        for child in taken:
            yield from self.walk(child, certain=True)
        for name in () if self.is_blind else set(re.findall(r"(\w+)\+?=", text_of(node))) - self.environ.keys():
            self.values.setdefault(name, [])  # only a branch that was not taken would have set it

    def _taken(self, node: Node) -> list[Node] | None:
        """What runs of a statement that branches; None if that is not known."""
        parts = [child for child in node.named_children if child.type != "comment"]
        match node.type:
            case "list" if (holds := self._holds(parts[0])) is not None:
                return parts if holds == (node.children[1].type == "&&") else parts[:1]
            case "while_statement" if node.children[0].type == "while" and parts[2:] == []:
                return [] if self._holds(parts[0]) is False else None
            case "if_statement":
                others = [part for part in parts if part.type in ("elif_clause", "else_clause")]
                for clause in (node, *others):
                    own = [child for child in clause.named_children if child not in others]
                    if clause.type == "else_clause":
                        return own
                    then = next(child.start_byte for child in clause.children if child.type == "then")
                    tests = [child for child in own if child.start_byte < then and child.type != "comment"]
                    if tests[1:] or (holds := self._holds(tests[0])) is None:
                        return None
                    if holds:
                        return own
                return []
            case "case_statement" if not re.search(";&", text_of(node)):
                for item in parts[1:]:
                    patterns = item.children_by_field_name("value")
                    found = [self._matches(parts[0], pattern) for pattern in patterns]
                    if True in found or None in found:
                        return [child for child in item.named_children if child not in patterns] if any(found) else None
                return []
        return None

    def _holds(self, node: Node) -> bool | None:
        """Whether a test holds, or a command succeeds; None if only running it would tell."""
        parts = node.named_children
        signs = (text_of(child) for child in node.children if child.type == "test_operator" or not child.is_named)
        sign, operands = next(signs, ""), [part for part in parts if part.type != "test_operator"]
        match node.type, sign:
            case "test_command", "[" | "[[" if len(parts) == 1:
                self.bracket = sign
                return self._holds(parts[0])
            case "negated_command" | "unary_expression", "!":
                return None if (holds := self._holds(parts[0])) is None else not holds
            case "list" | "binary_expression", "&&" | "||":
                if (holds := self._holds(parts[0])) != (sign == "&&"):
                    return holds
                assigns = re.search(r"\w=", text_of(parts[0]))  # then the rest may test what is set
                return None if assigns else self._holds(parts[-1])
            case "variable_assignment", _ if not re.search(r"\$\(|`", text_of(node)):
                return True
            case "unary_expression" | "binary_expression", "-n" | "=" | "==" | "!=" if any(map(self._drops, operands)):
                if any(part.type.endswith("_expression") for part in operands):
                    return None
                return all(map(self._drops, operands))  # a sign alone is true, and half a comparison is an error
            case "unary_expression", "-z" | "-n":
                return None if (value := self._value(parts[-1])) is None else bool(value) == (sign == "-n")
            case "binary_expression", "=" | "==" | "!=" if self.bracket == "[[" or "*" not in text_of(parts[-1]):
                return None if (same := self._matches(parts[0], parts[-1])) is None else same == (sign != "!=")
            case "binary_expression", "-eq" | "-ne" | "-gt" | "-ge" | "-lt" | "-le":
                with suppress(ValueError):
                    left, right = (int(self._value(part) or "") for part in (parts[0], parts[-1]))
                    return bool(getattr(operator, sign[1:])(left, right))
            case "string" | "simple_expansion" | "expansion", _:
                return None if (value := self._value(node)) is None else bool(value)
            case "command", _:
                words = self._all_words(parts[0].children)
                if words in (["true"], ["false"]) or (words == ["getopts"] and not self.values.get("@")):
                    return words == ["true"]
        return None

    def _drops(self, node: Node) -> bool:
        """To a single [, an empty variable with no quotes is no word at all."""
        return self.bracket == "[" and node.type in ("simple_expansion", "expansion") and self._value(node) == ""

    def _matches(self, value: Node, pattern: Node) -> bool | None:
        is_glob = pattern.type in ("extglob_pattern", "word")
        left, right = self._value(value), text_of(pattern) if is_glob else self._value(pattern)
        if left is None or right is None or re.search(r"[$\\('\"]|\[[:^]" if is_glob else r"[*?[]", right):
            return None
        return fnmatchcase(left, right)

    def _value(self, node: Node) -> str | None:
        self.is_testing = True
        value, self.is_testing = self._joined(node), False
        return None if shell.unknown_line(value) else value

    def _expand(self, node: Node) -> list[str]:
        name = text_of(node).strip().lstrip("${").removesuffix("}")
        if name == "#" and not shell.unknown_line("".join(given := self.values.get("@", []))):
            return [str(len(given))]
        if re.fullmatch(r"\w+", name) and name not in self.values:
            is_unset = name not in self.environ and not self.is_blind and not _SET_BY_BASH.fullmatch(name)
            if self.environ.get(name) == "" or (is_unset and (self.is_testing or _MAY_BE_EMPTY.fullmatch(name))):
                return []
        return super()._expand(node)

    def _call(self, command: Command, certain: bool) -> Iterator[Command]:
        """A NAME=VALUE in front of a function or a shell holds inside it."""
        inherited = {name: " ".join(self.values.get(name, ())) for name in self.exported}
        own = {name: value for name, value in command.env.items() if inherited.get(name) != value}
        hidden = {name: self.values[name] for name in own if name in self.values}
        self.values |= {name: [value] for name, value in own.items()}
        for each in self._enter(command, certain):
            yield each._replace(env=own | each.env)
        self.values = {name: value for name, value in self.values.items() if name not in own} | hidden

    def _enter(self, command: Command, certain: bool) -> Iterator[Command]:
        call = wrappers.Call(list(dropwhile(PASS_THROUGH.__contains__, command.words)), "")
        line = wrappers.inside(call, "") if call.name in ("eval", "tmux", *wrappers.SHELLS) else ""
        if call.name == "return":
            self.returned = certain or None
        elif line and isinstance(line, str) and not shell.unknown_line(line.split()[0]):
            # A value that is not known stays so, as a variable that nobody has set.
            line = shell.unknown_as_variable(line if call.name == "eval" else f"({line}\n)")
            yield from self.walk(shell.parse("\n" * (command.line - 1) + line, self.script), certain=certain)
        elif call.name in ("source", ".") and call.args and not call.args[0].endswith("/bin/activate"):
            yield from self._source(command, Path(command.folder, call.args[0]), certain)
        else:
            self.is_blind |= call.name == "eval"
            before = self.returned
            yield from super()._call(command, certain)
            self.returned = before

    def _source(self, command: Command, path: Path, certain: bool) -> list[Command]:
        """A file is followed if all that it sets can be known. Otherwise the command stands, for a person to run."""
        before = {name: copy(value) for name, value in vars(self).items() if name != "environ"}
        with suppress(BadInput):
            if not shell.unknown_line(str(path)) and path.is_file():
                self.values["BASH_SOURCE"] = [str(path)]
                found = list(self.walk(shell.parse(read_text(path), str(path)), certain=certain))
                new = [" ".join(value) for name, value in self.values.items() if value != before["values"].get(name)]
                if not shell.unknown_line(" ".join([*new, self.folder, self.venv])):
                    self.values["BASH_SOURCE"] = before["values"]["BASH_SOURCE"]
                    self.functions, self.returned = before["functions"], before["returned"]
                    return [each._replace(line=command.line) for each in found]
        vars(self).update(before, is_blind=True, calls=self.calls, work=self.work)
        return [command]
