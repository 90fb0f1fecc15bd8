"""Reads the output of each stage as blocks to compare: what is a name, and what is only noise."""

import re
from collections.abc import Callable, Iterator, Mapping

from hlo_lit._hlo import configs, hlo_text
from hlo_lit._hlo.model import CONTROL, Computation, Instruction, post_order

from .compare import Block, Line, Name

_FINGERPRINT = "fingerprint_before_lhs"  # A hash of the module's text, names included.
_HOLE = "\0"  # XLA prints none.


def line_of(
    text: str, tokens: re.Pattern[str], resolve: Callable[[re.Match[str]], Name | None]
) -> Line:
    """A hole stands for the last group of each token that `resolve` takes for a name."""
    parts, names, end = [], [], 0
    for token in tokens.finditer(text):
        if token.lastindex and (name := resolve(token)):
            parts.append(text[end : token.start(token.lastindex)])
            names.append(name)
            end = token.end(token.lastindex)
    parts.append(text[end:])
    # Its kind is the first word that is not a name, which in code is the operation.
    word = re.search(r"[a-zA-Z][\w-]*", " ".join(parts))
    return Line(tuple(parts), tuple(names), word[0] if word else "")


def hlo(text: str, across_releases: bool = False) -> list[Block]:
    module = hlo_text.parse(text)
    header = {key: text for key, text in module.attributes.items() if key != "frontend_attributes"}
    for key, value in module.frontend_attributes.items():
        if key != _FINGERPRINT:
            header[f"frontend_attributes.{key}"] = repr(value)
    settings = [Line((f"{key}={value}",), (), key) for key, value in header.items()]
    blocks = [Block(None, "HloModule", [Line(("HloModule",), (), ""), *settings])]

    fusions = (each for each in module.instructions() if each.opcode == "fusion")
    fused = {name for each in fusions for name in each.callees()}
    for computation in module.computations:
        ordered = header.get("is_scheduled") == "true" and computation.name not in fused
        lines = list(_computation(computation, ordered, across_releases))
        title = "ENTRY" if computation.is_entry else f"%{computation.name}"
        blocks.append(Block(("", computation.name), title, lines, ordered))
    # The entry leads, and callers come before what they call.
    return [blocks[0], *blocks[:0:-1]]


def _computation(computation: Computation, ordered: bool, across_releases: bool) -> Iterator[Line]:
    yield Line(("ENTRY %" if computation.is_entry else "%", " {"), (("", computation.name),), "{")
    for each in computation.instructions if ordered else _from_the_root(computation):
        each.attributes.pop("metadata", None)
        if across_releases:
            configs.drop_defaults(each)
        yield _instruction(each, f"%{computation.name}")
    yield Line(("}" + computation.trailer,), (), "}")


def _instruction(instruction: Instruction, scope: str) -> Line:
    names: list[Name] = []

    def hole(name: Name) -> str:
        names.append(name)
        return _HOLE

    # An instruction and a computation may share a name, so they have different scopes.
    holed = instruction.renamed(lambda name: hole((scope, name)), lambda name: hole(("", name)))
    kind = "ROOT" if instruction.is_root else instruction.opcode
    return Line(tuple(f"  {holed}".split(_HOLE)), tuple(names), kind)


def _from_the_root(computation: Computation) -> list[Instruction]:
    """Operands before their users, in an order that the graph alone decides."""
    named = {each.name: each for each in computation.instructions}
    starts = (each.name for each in (*computation.parameters(), computation.root, *named.values()))
    order = post_order(starts, lambda name: named[name].operands + named[name].names_in(CONTROL))
    return [named[name] for name in order]


def thunks(text: str, renaming: Mapping[str, str]) -> list[Block]:
    """Thunks say little of an instruction but its name, so that is no hole here. `renaming` has
    the other side's name for each instruction that is the same there."""
    rename = _renamer(renaming)
    # A GPU kernel has the name of its instruction, or of an equal one, with fewer signs.
    kernel = _renamer({_plain(before): _plain(after) for before, after in renaming.items()})
    edits: dict[str, str | Callable[[re.Match[str]], str]] = {
        # A CPU thunk's number is its place in its sequence, and "(3)" is a distance.
        r"^( *)\d+: (?=[a-z_-]+ \[[\w.-]+\]$)": r"\1",
        r"\b((?:prev|next)=\d+) \(\d+\)": r"\1",
        r"(?<=\[)[\w.-]+(?=\]$)|(?<=profile_annotation=)[\w.-]+": rename,
        r"(?<=kernel=)[\w.-]+": kernel,
        r"(?<=\S) +(?= )|\s+$": "",
    }
    numbers = re.compile(r"^ *(\d+):|(?:prev|next)=(\d+)|async_id=(\d+)")

    def resolve(token: re.Match[str]) -> Name:
        return "async" if token[3] else "thunk", token[token.lastindex or 0]

    lines = []
    for each in filter(str.strip, text.split("\n")):
        for pattern, replacement in edits.items():
            each = re.sub(pattern, replacement, each)
        lines.append(line_of(each, numbers, resolve))
    return [Block(None, "thunks", lines)]


def buffers(text: str, renaming: Mapping[str, str]) -> list[Block]:
    """Allocations and values come in the order of their numbers, which mean nothing."""
    numbers = re.compile(r"^allocation (\d+):|^\tBuffer (\d+):")
    text = re.sub(r"(?m)(?<=value: <)\d+ |^\t\t(Operator: .*|=+)$", "", text)
    text = re.sub(r"(?<=value: <)[\w.-]+", _renamer(renaming), text)
    blocks = []
    for part in re.split(r"(?m)^(?=allocation \d+:)", text):
        if texts := list(filter(str.strip, part.split("\n"))):
            title = "summary"
            if part.startswith("allocation"):
                title, texts[1:] = part.partition(":")[0], sorted(texts[1:])
            lines = [line_of(each, numbers, lambda at: ("", at[1] or at[2])) for each in texts]
            blocks.append(Block(None, title, lines))
    return blocks


def _renamer(renaming: Mapping[str, str]) -> Callable[[re.Match[str]], str]:
    taken = set(renaming.values())
    return lambda name: renaming.get(name[0], f"{name[0]}'" if name[0] in taken else name[0])


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name)
