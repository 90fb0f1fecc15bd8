"""XLA's interactive graph viewer for a module."""

import re
from collections.abc import Callable

from ..abi.detour import intercept
from ..abi.library import pointers
from .module import HloModule


def explorer(module: HloModule) -> bytes:
    """One frame for each instruction of the entry computation, from the root upwards.

    XLA's hlo-opt calls RenderAllComputationsToHtml, which no wheel links. The fusion explorer
    that it wraps is there, and we feed it the frames.
    """
    library = module.library
    entry = module.entry_computation()
    node_numbers: dict[bytes, bytes] = {}

    def dump(original: Callable[..., int], *arguments: int) -> int:
        result = original(*arguments)
        return library.put_string(result, _steady(library.take_string(result), node_numbers))

    with intercept(library, "HloDotDumper::Dump", dump):
        for instruction in reversed(pointers(library.construct("MakeInstructionPostOrder", entry))):
            name = library.call_string("HloInstruction::ToString", instruction).split()[0]
            label = library.view(name.removeprefix(b"%"))
            library.call("RegisterFusionState", entry, *label, instruction, 0)
    return library.take_string(library.call_status_or("WrapFusionExplorer", entry))


def _steady(dot: bytes, numbers: dict[bytes, bytes]) -> bytes:
    """XLA names nodes by their addresses, orders style rules by hash, and fetches a font."""

    def renumber(found: re.Match[bytes]) -> bytes:
        return numbers.setdefault(found[0], b"%d" % (len(numbers) + 1))

    dot = re.sub(rb"(?m)(?:^|(?<=-> )|(?<=cluster_))\d{7,}\b", renumber, dot)
    dot = re.sub(rb"(?m)^ *@import url\(https:.*\n", b"", dot)
    rule = re.compile(rb"(?m)^ *%23\w+:hover ~ .*$")
    rules = iter(sorted(b"  " + found.lstrip() for found in rule.findall(dot)))
    return rule.sub(lambda _: next(rules), dot)
