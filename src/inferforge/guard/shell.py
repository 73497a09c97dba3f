"""Reading shell without running it: which commands it would run, with what words and variables."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from tree_sitter import Node

from inferforge.errors import BadInput
from inferforge.guard.secrets import is_secret_name
from inferforge.guard.syntax import tree_of

MAX_COMMANDS, MAX_WORDS, MAX_PATH = 10_000, 10_000, 4096
MAX_WORK, _NODE = 64 << 20, 256  # characters that are read or made in all; and what a node counts for
_BRANCHES = ("if_statement", "case_statement", "for_statement", "c_style_for_statement", "while_statement")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_HERE_DOCUMENT = re.compile(
    r"(?<!<)<<-? ?(?P<quote>['\"]?)(?P<mark>\w++)(?P=quote)(?P<rest>.*)\n(?P<body>(?:.*\n)*?)\t*(?P=mark)$",
    re.MULTILINE,
)
_OWN_FOLDER = re.compile(  # with no blanks, quotes or `--`
    r"\$\((cd\$\()?dirname(\$\((realpath|readlink-f))?\$\{?(?P<of>0|BASH_SOURCE)(\[0\])?\}?(?(2)\))"
    r"(?(1)\)(&?>/dev/null(2>&1)?)?(&&|;)pwd(-P)?)\)"
)
_UNKNOWN = "\0"  # stands for text that only running the script would give; the line follows it


class Command(NamedTuple):
    line: int
    words: list[str]
    env: dict[str, str]  # what the script exports to it
    folder: str  # where the script has gone with cd; empty if nowhere
    venv: str  # the environment that the script has activated; empty if none
    stdin: str = ""  # a here-document
    nested: bool = False  # it is in a substitution
    reads: tuple[str, ...] = ()  # redirections come as a Command of their own, with no words
    writes: tuple[str, ...] = ()


def before_unknown(text: str) -> str:
    return text.partition(_UNKNOWN)[0]


def is_unknown(text: str) -> bool:
    """A `?` marks what is in doubt, but is the script's own: a `cd` on a branch, or its last process."""
    return bool(re.search(rf"{_UNKNOWN}\d+{_UNKNOWN}", text))


def known(folder: str) -> str:
    """The folder, supposing that each `cd` was reached; empty if its name cannot be known."""
    return "" if is_unknown(folder) else re.sub(rf"{_UNKNOWN}\d+\?{_UNKNOWN}", "", folder)


def unknown_as_variable(text: str) -> str:
    """So that words can be read as shell again."""
    return re.sub(rf"{_UNKNOWN}\d+\??{_UNKNOWN}", "${UNKNOWN}", text)


def unknown_line(text: str) -> str | None:
    """The line whose result `text` depends on, if it cannot be known without running the script."""
    found = re.search(rf"{_UNKNOWN}(\d+)", text)
    return found[1] if found else None


def commands(source: str, name: str, folder: str = "", environ: Mapping[str, str] = os.environ) -> list[Command]:
    return Reader(name, folder, environ).read(source)


def parse(source: str, name: str) -> Node:
    node = tree_of(source, name)
    if node.has_error and source.count("<<") * len(source) <= MAX_WORK:  # each is followed to the end
        simpler = re.sub(r"[!@+?*]\([^() ]*+\)", "*", _HERE_DOCUMENT.sub(_as_here_string, source))  # and extended globs
        node = tree_of(simpler, name)
    if node.has_error:
        while not node.is_error and (inner := next((child for child in node.children if child.has_error), None)):
            node = inner
        raise BadInput(f"{name}:{node.start_point.row + 1}: cannot read this as a shell script.", "Check its quotes.")
    return node


def _as_here_string(found: re.Match[str]) -> str:
    """The grammar fails on much that may follow a here-document's mark, such as `2>&1 | tail`."""
    body = shlex.quote(found["body"]) if found["quote"] else '"{}"'.format(re.sub(r'\\*"', "'", found["body"]))
    return f"<<< {body} {found['rest']}"


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode() if node else ""


def _unknown(node: Node, mark: str = "") -> str:
    return f"{_UNKNOWN}{node.start_point.row + 1}{mark}{_UNKNOWN}"


def positional(words: list[str]) -> dict[str, list[str]]:
    return {str(number): [word] for number, word in enumerate(words[:9], 1)} | dict.fromkeys("@*", words)


class Reader:
    def __init__(self, script: str, folder: str, environ: Mapping[str, str]) -> None:
        self.script, self.environ = script, environ
        self.stdin: dict[int, str] = {}  # by where its command ends
        self.values: dict[str, list[str]] = {"0": [script], "BASH_SOURCE": [script]}  # a scalar is a list of one
        self.exported: list[str] = []
        self.functions: dict[str, Node] = {}
        self.locals: list[dict[str, list[str] | None]] = []  # what each running function's own variables hide
        self.trailing: dict[int, list[Node]] = {}  # words after a redirection, by where their command ends
        self.calls, self.work, self.exports_all = 0, 0, False
        self.folder, self.venv = folder, ""

    def read(self, source: str) -> list[Command]:
        try:
            return list(self.walk(parse(source, self.script), certain=True))
        except RecursionError:
            raise BadInput(
                f"{self.script}:1: the script is too long or too deeply nested.", "Capture the running server instead."
            ) from None

    def _spend(self, work: int) -> None:
        """A few lines can double a variable, or a function's calls, again and again."""
        self.work += _NODE + work
        if self.work > MAX_WORK:
            raise RecursionError

    def walk(self, node: Node, *, certain: bool) -> Iterator[Command]:
        """`certain` is False where the script may or may not get to `node`."""
        self._spend(node.end_byte - node.start_byte + 4 * (len(self.values) + len(self.exported)))
        if node.type in ("variable_assignment", "declaration_command", "command"):
            yield from self._within(node)
        if node.type == "variable_assignment":
            self._assign(node, certain)
        elif node.type == "declaration_command":
            for child in node.named_children:
                name = text_of(child.child_by_field_name("name") or child)
                if text_of(node).startswith(("export", "declare -x")):
                    self.exported.append(name)
                elif self.locals and text_of(node).startswith("local"):
                    self.locals[-1].setdefault(name, self.values.get(name))
                if child.type == "variable_assignment":
                    self._assign(child, certain)
        elif node.type == "unset_command":
            self.values |= {text_of(child): [] if certain else [_unknown(node)] for child in node.named_children}
        elif node.type == "function_definition":
            self.functions[text_of(node.child_by_field_name("name"))] = node.children[-1]
        elif node.type == "command":
            yield from self._call(self._command(node, certain), certain)
        elif node.type == "file_redirect":
            target, sign = (
                self._all_words(node.children_by_field_name("destination")[:1]),
                text_of(node).lstrip("0123456789"),
            )
            reads, writes = (
                (target, []) if sign.startswith("<") else ([], [] if re.match(r">& ?[\d-]", sign) else target)
            )
            yield from self._within(node)
            yield Command(node.start_point.row + 1, [], {}, self.folder, "", reads=tuple(reads), writes=tuple(writes))
        elif node.type in ("subshell", *_SUBSTITUTIONS):
            before = dict(self.values), list(self.exported), self.folder, self.venv
            for child in node.named_children:
                found = self.walk(child, certain=certain)
                yield from (each._replace(nested=each.nested or node.type != "subshell") for each in found)
            self.values, self.exported, self.folder, self.venv = before
        elif text_of(node).startswith("(("):
            self._forget(re.findall(r"[A-Za-z_]\w*", text_of(node)), node)
        else:
            for redirect in node.children_by_field_name("redirect"):
                words = self.trailing.setdefault(node.children[0].end_byte, [])
                words += redirect.children_by_field_name("destination")[1:]
                for body in (child for child in redirect.children if child.type == "heredoc_body"):
                    self.stdin[node.children[0].end_byte] = text_of(body)
            if node.type == "for_statement":
                self.values[text_of(node.child_by_field_name("variable"))] = [_unknown(node)]
            for number, child in enumerate(node.named_children):
                guarded = node.type == "list" and number > 0 and not text_of(node).startswith(("cd ", "export "))
                yield from self.walk(child, certain=certain and not guarded and node.type not in _BRANCHES)

    def _within(self, node: Node) -> Iterator[Command]:
        """What runs to give a command its words."""
        for child in node.named_children:
            is_own = child.type in (*_SUBSTITUTIONS, "file_redirect")
            yield from self.walk(child, certain=True) if is_own else self._within(child)

    def _call(self, command: Command, certain: bool) -> Iterator[Command]:
        self.calls += 1
        if self.calls > MAX_COMMANDS or len(command.words) > MAX_WORDS or len(self.folder) > MAX_PATH:
            raise RecursionError
        if command.words and command.words[0] in self.functions:
            outer = {name: self.values.pop(name) for name in list(self.values) if name in "@*123456789"}
            inner = positional(command.words[1:])
            self.values |= inner
            self.locals.append({})
            yield from self.walk(self.functions[command.words[0]], certain=certain)
            restored = self.values | dict.fromkeys(inner) | self.locals.pop() | outer
            self.values = {name: value for name, value in restored.items() if value is not None}
        else:
            yield command

    def _assign(self, node: Node, certain: bool) -> None:
        name, value = text_of(node.child_by_field_name("name")), node.child_by_field_name("value")
        is_array = value is not None and value.type == "array"
        new = self._all_words(value.named_children) if value and is_array else [self._joined(value)]
        if node.children[1].type == "+=":
            old = self.values.get(name, [])
            new = old + new if is_array else ["".join(old + new)]
        self.values[name] = new if certain else [_unknown(node)]
        if name in self.environ or self.exports_all:
            self.exported.append(name)

    def _forget(self, names: Iterable[str], node: Node) -> None:
        self.values |= {name: [_unknown(node)] for name in names}

    def _command(self, node: Node, certain: bool) -> Command:
        env = {name: " ".join(self.values[name]) for name in self.exported if self.values.get(name)}
        for child in node.named_children:
            if child.type == "variable_assignment":
                env[text_of(child.child_by_field_name("name"))] = self._joined(child.child_by_field_name("value"))
        program = node.child_by_field_name("name")
        nodes = [*(program.children if program else ()), *node.children_by_field_name("argument")]
        nodes += self.trailing.pop(node.end_byte, [])
        here = [child.named_children[-1] for child in node.children if child.type == "herestring_redirect"]
        stdin = self.stdin.get(node.end_byte) or " ".join(map(self._joined, here))
        before = self.folder
        words, doubt = self._all_words(nodes), "" if certain else _unknown(node, "?")
        match words:
            case ["cd" | "pushd", folder] if folder != "-":
                self.folder = str(Path(self.folder, folder)) + doubt
            case ["cd" | "pushd" | "popd", *_]:
                self.folder = _unknown(node)
            case ["source" | ".", file] if file.endswith("/bin/activate"):
                venv = Path(self.folder, file).absolute().parent.parent
                self.venv = str(venv) + ("" if venv.exists() else doubt)
            case ["set", "--", *arguments]:
                self.values |= positional(arguments if certain else [doubt])
            case ["set", *options]:
                for sign in re.findall(r"(?<!\S)([-+])(?:o allexport|[a-z]*a)", " ".join(options)):
                    self.exports_all = sign == "-"
            case ["shift", *_]:
                self._forget(self.values.keys() & set("@*123456789"), node)
            case ["let" | "read" | "mapfile" | "readarray" | "eval", *_] | ["printf", "-v", *_]:
                self._forget(re.findall(r"(?<![\w$-])[A-Za-z_]\w*", text_of(node))[1:], node)
        return Command(node.start_point.row + 1, words, env, before, self.venv, stdin)

    def _all_words(self, nodes: list[Node]) -> list[str]:
        return [word for node in nodes if node.type != "comment" for word in self._words(node)]

    def _words(self, node: Node) -> list[str]:
        if node.type in ("simple_expansion", "expansion"):
            return " ".join(self._expand(node)).split()
        if node.type == "string" and re.fullmatch(r'"\$(@|\{@\}|\{\w+\[@\]\})"', text_of(node)):
            return self._expand(node.named_children[0])
        return [self._joined(node)]

    def _joined(self, node: Node | None) -> str:
        if node is None:
            return ""
        self._spend(len(text := text_of(node)))
        match node.type:
            case "word" | "number":
                return re.sub(r"\\(.)", r"\1", os.path.expanduser(text))  # noqa: PTH111
            case "raw_string" | "ansi_c_string" if node.type == "raw_string" or "\\" not in text:
                return text.removeprefix("$")[1:-1]
            case "simple_expansion" | "expansion":
                return " ".join(self._expand(node))
            case "concatenation":
                return "".join(map(self._joined, node.children))
            case "string":
                return self._quoted(node)
            case "command_substitution" if found := _OWN_FOLDER.fullmatch(re.sub(r'["\s]|--', "", text)):
                return str(Path("".join(self.values[found["of"]])).absolute().parent)
            case "command_substitution" if text == "$(pwd)" and self.folder.startswith("/"):
                return self.folder
        return _unknown(node)

    def _quoted(self, node: Node) -> str:
        source, done, parts = node.text or b"", 1, []
        for inner in [*(child for child in node.named_children if child.type != "string_content"), None]:
            # The parser counts blanks before an expansion as part of it.
            start = (
                inner.end_byte - len(text_of(inner).lstrip().encode()) - node.start_byte if inner else len(source) - 1
            )
            parts += [re.sub(r'\\(?:\n|([$"\\`]))', r"\1", source[done:start].decode()), self._joined(inner)]
            done = inner.end_byte - node.start_byte if inner else done
        return "".join(parts)

    def _expand(self, node: Node) -> list[str]:
        found = re.fullmatch(
            r"\$(\w+|[@*!$])|\$\{(\w+|[@*])(?:\[[@*]\])?(?:(:?[-=?])(.*))?\}", text_of(node).strip(), re.DOTALL
        )
        if not found:
            return [_unknown(node)]
        name, operator = found[1] or found[2], found[3] or ""
        if name == "PWD" and self.folder.startswith("/"):
            return [self.folder]
        if name in ("!", "$"):  # a process of the script's own
            return [_unknown(node, "?")]
        if name not in self.values and is_secret_name(name) and (name in self.environ or not operator):
            return [f"${{{name}}}"]
        value = self.values.get(name, [self.environ[name]] if name in self.environ else [])
        self._spend(8 * (len(value) + sum(map(len, value))))
        if any(value) or name in "@*" or (name in self.values and not operator):
            return value
        if not operator or operator.endswith("?"):
            return [] if name.endswith("PATH") and name != "MODEL_PATH" else [_unknown(node)]
        default = ["".join(map(self._joined, node.named_children[1:]))]
        if operator.endswith("="):
            self.values[name] = default
        return default
