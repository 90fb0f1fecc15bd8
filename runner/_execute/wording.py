"""A run's findings in words. Importing this does not import NumPy."""

from collections.abc import Iterator
from typing import Any

PASSES_ALONE = "-- --stage=hlo checks the passes alone"


def describe_result(result: dict[str, Any]) -> Iterator[str]:
    count = f"{result['wrong']} of {result['elements']} elements differ"
    if result["device"]:
        count += f" on device {result['device']}"
    verdict = count if result["wrong"] else "agrees"
    yield f"{label(result)}: {verdict}; largest error {result['largest_error']}"
    for example in result["examples"]:
        yield "  at {at}: {got}, but the reference has {expected}".format_map(example)


def label(result: dict[str, Any]) -> str:
    index = f" {{{','.join(map(str, result['index']))}}}" if result["index"] else ""
    return f"result{index} {result['shape']}"


def describe_fault(fault: dict[str, str]) -> Iterator[str]:
    yield from fault["message"].split("\n")
    if fault["place"]:
        yield f"  {fault['instruction']} comes from {fault['place']}"


def describe_thunks(ran: dict[str, int]) -> str:
    """What stood for the work of a GPU's thunks."""

    def count(key: str, noun: str) -> str:
        return f"{ran[key]} {noun}" if ran[key] == 1 else f"{ran[key]} {noun}s"

    parts = []
    if ran["ptx"]:
        edited = f" ({ran['edited']} from --ptx)" if "edited" in ran else ""
        parts.append(f"the PTX of {count('ptx', 'kernel')}{edited}")
    if ran["hlo"]:
        parts.append(f"the HLO of {count('hlo', 'kernel')}, and not the code")
    calls = [
        count(k, n)
        for k, n in (("library", "library call"), ("collective", "collective"))
        if ran[k]
    ]
    if calls:
        parts.append(f"the reference for {' and '.join(calls)}")
    return "; ".join(["the thunks ran over the assigned buffers", *(f"with {e}" for e in parts)])
