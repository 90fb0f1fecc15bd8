"""The regression suite's modules, each with the options that choose its machine."""

import re
from pathlib import Path
from typing import NamedTuple

SUITE = Path(__file__).parents[1] / "testsuite"


class Module(NamedTuple):
    name: str
    text: str
    platform: str
    options: list[str]


def modules() -> list[Module]:
    """Each section once, for its file's first machine. A whole program is for CPU and CUDA."""
    found = []
    for path in sorted(SUITE.rglob("*.hlo")):
        if {"Output", "Inputs"} & set(path.parts):
            continue
        text = path.read_text()
        # Some release cannot compile it, or gets it wrong.
        if "XFAIL:" in text and "--expect" not in text:
            continue
        commands = "\n".join(re.findall(r"(?:RUN|MATRIX):(.*)", text))
        options = dict(reversed(re.findall(r"--(target|num_\w+)=(\w+)", commands)))
        topic = path.relative_to(SUITE).parts[0]
        for number, section in enumerate(re.split(r"(?m)^// -----$", text), start=1):
            name = "-".join([*path.relative_to(SUITE).with_suffix("").parts, str(number)])
            code = re.sub(r"(?m)^\s*//.*\n", "", section)
            if topic == "programs":
                found += [Module(f"{name}-{p}", code, p, []) for p in ("cpu", "gpu")]
            elif code.strip():
                words = [f"--{key}={value}" for key, value in options.items()]
                found.append(Module(name, code, "cpu" if topic == "cpu" else "gpu", words))
    return found
