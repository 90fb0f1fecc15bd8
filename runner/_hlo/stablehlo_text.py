"""Reads and edits the little of MLIR's printed text that says how JAX would compile it."""

import re
from typing import NamedTuple

from . import lexing

_STRING = r'"(?:\\.|[^"\\])*"'
_FUNCTION = re.compile(rf"(?m)^( +func\.func (\w+ )?@({_STRING}|[^(]+))(\(.*)$")
_MODULE = re.compile(rf"(?m)^module (?:@(?:{_STRING}|\S+) )?attributes (.*)")
_LOCATION = re.compile(rf'(?m)^#loc\w* = .*| loc\((?:{_STRING}|[^"()]|\([^()]*\))*+\)'.encode())
_NAMED = r'mhlo\.sharding = "\{mesh\[(?P<mesh>[^]]*)\], (?P<axes>[^"]*)\}"'
_PUNCTUATION = re.compile(rf"{_STRING}|->|[(\[{{<,>}}\])]")


class Port(NamedTuple):
    """An argument or a result of a function."""

    type: str
    attributes: dict[str, str]  # Strings are without their quotes.

    @property
    def is_platform_index(self) -> bool:
        """An export for several platforms picks its code by such an argument."""
        return self.attributes.get("jax.global_constant") == "_platform_index"

    @property
    def has_unknown_sizes(self) -> bool:
        return bool(re.match(r"tensor<[\dx]*[?*]", self.type))

    @property
    def is_open(self) -> bool:
        """Whether JAX would let the partitioner choose how it is sharded."""
        sharding = self.attributes.get("sdy.sharding") or self.attributes.get("mhlo.sharding")
        return "!stablehlo.token" not in self.type and (not sharding or "?}" in sharding)


class MlirFunction(NamedTuple):
    is_private: bool
    arguments: list[Port]
    results: list[Port]  # One that has no attributes is left out if it is the only one.


def functions(text: str) -> dict[str, MlirFunction]:
    found = {}
    for _, visibility, name, rest in _FUNCTION.findall(text):
        arguments, tail = _items(rest)
        results = _items(tail.removeprefix(" -> "))[0] if tail.startswith(" -> (") else []
        ports = [*map(_port, arguments)], [*map(_port, results)]
        found[name] = MlirFunction(visibility == "private ", *ports)
    return found


def module_attributes(text: str) -> dict[str, str]:
    found = _MODULE.search(text)
    return _attributes(found[1]) if found else {}


def uses_shardy(text: str) -> bool:
    return "sdy." in text and bool(re.search(r"[ #]sdy\.\w", re.sub(_STRING, "", text)))


def with_main(text: str, entry: str) -> str:
    """With this function, and the calls of it, renamed."""
    return re.sub(rf"(?<= @){re.escape(entry)}(?=\()", "main", text)


def with_platform(text: str, index: int) -> str:
    """With a constant in place of each argument that is the platform's index."""

    def fix(function: re.Match[str]) -> str:
        head, _, name, rest = function.groups()
        arguments, tail = _items(rest)
        if not arguments or not (first := _port(arguments[0])).is_platform_index:
            return function[0]
        unused = [] if name == "main" else [f"%platform: {first.type}"]
        value = arguments[0].partition(":")[0]
        constant = f"{value} = stablehlo.constant dense<{index}> : {first.type} loc(unknown)"
        return f"{head}({', '.join([*unused, *arguments[1:]])}){tail}\n{constant}"

    return _FUNCTION.sub(fix, text)


def for_shardy(text: str) -> str:
    """XLA prints an HLO sharding with named axes as a string. This gives Shardy's own forms."""

    def stated(found: re.Match[str]) -> str:
        rank = len(re.findall(r"\d+x", found["type"].partition("complex")[0]))
        whole = f"[{', '.join(['{}'] * rank)}]"
        return f"<@mesh, {found['axes'].replace('replicated', whole)}>".replace("'", '"')

    if not (mesh := re.search(_NAMED, text)):
        return text
    declared = f"  sdy.mesh @mesh = <[{mesh['mesh']}]>\n".replace("'", '"')
    text = re.sub(
        rf"stablehlo\.custom_call @Sharding\((\S+)\) .*{_NAMED}.* -> (?P<type>\S+)",
        lambda found: f"sdy.sharding_constraint {found[1]} {stated(found)} : {found['type']}",
        text,
    )
    text = re.sub(
        rf"(?P<type>tensor<\S+) \{{{_NAMED}",
        lambda found: f"{found['type']} {{sdy.sharding = #sdy.sharding{stated(found)}",
        text,
    )
    return re.sub(r"(?m)^(?= +func\.func)", lambda _: declared, text, count=1)


def without_locations(text: bytes) -> bytes:
    """All else keeps its line and column."""
    return _LOCATION.sub(lambda found: b" " * len(found[0]), text)


def _port(text: str) -> Port:
    type_, brace, rest = re.sub(r"^%\S+: ", "", text).partition(" {")
    return Port(type_, _attributes(brace.lstrip() + rest))


def _attributes(text: str) -> dict[str, str]:
    stated = lexing.attributes(_items(text)[0])
    return {key: re.sub(r'^"|"$| : \w+$', "", value) for key, value in stated.items()}


def _items(text: str) -> tuple[list[str], str]:
    """The items of the bracketed list that `text` starts with, and what follows the list."""
    items, start, depth = [], 1, 0
    for found in _PUNCTUATION.finditer(text):
        mark = found[0]
        depth += (mark in ("(", "[", "{", "<")) - (mark in (")", "]", "}", ">"))
        if depth == 0 or (depth == 1 and mark == ","):
            items.append(text[start : found.start()].strip())
            start = found.end()
            if depth == 0:
                break
    return list(filter(None, items)), text[start:]


def without_provenance(data: bytes) -> str | None:
    """A module's text less its locations and lines of comment. None for bytecode."""
    if data.startswith(b"ML\xefR"):
        return None
    text = _LOCATION.sub(b"", data).decode(errors="surrogateescape")
    return re.sub(r"(?m)^[ \t]*//.*\n?", "", text).strip() + "\n"
