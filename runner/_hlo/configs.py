"""Which entries of a backend config in JSON mean something. They are given as they are written."""

import json
import re
from typing import Any

from .model import Instruction

_KINDS = re.compile(
    r'"kind":"__\w+"|"epilogue":"\w+"|"activation_mode":"\w+"|"known_trip_count":\{"n":"\d+"'
)
# A key with a plain value, a list of those, or the opening of a message that says what kind it is.
_ENTRY = re.compile(
    r'"\w+":(?:"(?:[^"\\]|\\.)*+"|true|false|-?\d[-+.\de]*|\[[^][{}]*\]|(?<=_config":)\{)'
)
# Each release adds fields, which XLA prints at their defaults. Estimates and blobs are no choices.
_UNCHOSEN = re.compile(
    r'"\w+":(false|"?0"?|""|\[\]|"\w+_(INVALID|UNSPECIFIED|UNSET)"|".{200,}")'
    r'|"\w*(cycles|_us|cost)":.*'
)


def kinds(text: str) -> list[str]:
    """The few that say what will run."""
    return _KINDS.findall(text)


def choices(text: str) -> list[str]:
    """Those that are not at their default."""
    entries = _ENTRY.findall(text) if text.startswith('{"') else []
    return [each for each in entries if not _UNCHOSEN.fullmatch(each)]


def drop_defaults(instruction: Instruction) -> None:
    """From XLA's own configs. What a user's custom call has stays."""
    is_xlas = instruction.opcode != "custom-call" or instruction.target.startswith("__cu")
    config = instruction.config
    if is_xlas and (config or instruction.backend_config == "{}"):
        del instruction.attributes["backend_config"]
        if config := _without_defaults(config):
            instruction.attributes["backend_config"] = json.dumps(config, separators=(",", ":"))


def _without_defaults(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_defaults, value))
    if not isinstance(value, dict):
        return value
    unset: tuple[object, ...] = (False, "0", "", [])
    return {
        key: _without_defaults(each)
        for key, each in sorted(value.items())
        if each not in unset and not (isinstance(each, str) and each.endswith("_INVALID"))
    }
