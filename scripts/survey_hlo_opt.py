"""Records the options, stages and passes of XLA's own hlo-opt, from a checkout of XLA.

usage: python scripts/survey_hlo_opt.py PATH/TO/XLA
"""

import json
import re
import sys
from pathlib import Path

from hlo_lit.testing._lit.upstream import SURVEY

_SHARED = ("hlo/tools/hlo_opt/opt_lib.cc", "tools/hlo_opt/compiled_opt_lib.cc")
# The files of each platform's class and of those that it derives from.
_PROVIDERS = {
    "transforms": _SHARED[:1],
    "cpu": (*_SHARED, "tools/hlo_opt/cpu_opt.cc"),
    "gpu": (*_SHARED, "tools/hlo_opt/gpu_opt.cc"),
}
# These work out their names from the arguments that they are registered with.
_COMPUTED = {
    "FloatNormalization": "float-normalization-bf16",
    "HostOffloadingPrepare": "host-offloading-prepare-elide-move-to-host",
    "SubByteNormalization": "sub-byte-size-setter",
}


def code_of(path: Path) -> str:
    return re.sub(r"(?m)^\s*//.*", "", path.read_text())


def included_by(code: str, xla: Path) -> list[str]:
    paths = (xla / each for each in dict.fromkeys(re.findall(r'#include "xla/(.*\.h)"', code)))
    return [code_of(each) for each in paths if each.exists()]


def pass_name(name: str, headers: list[str]) -> str:
    """What name() returns in a class, or else in its base."""
    if name in _COMPUTED:
        return _COMPUTED[name]
    for text in headers:
        if found := re.search(rf"(?s)\bclass {name}\b[^;{{]*?: public ([\w:]+).*?\n\}};", text):
            if returned := re.search(r"\bname\(\) const[^{]*\{\s*return ([^;]+);", found[0]):
                constant = re.search(rf"\b{re.escape(returned[1])} =([^;]+);", text)
                if words := re.findall(r'"(.*?)"', (constant or returned)[1]):
                    return "".join(words)
                break
            return pass_name(found[1].rpartition("::")[2], headers)
    sys.exit(f"the name of the pass {name} was not found; mend this script")


def main(xla: Path) -> None:
    stages, passes = {}, {}
    for platform, files in _PROVIDERS.items():
        code = "".join(code_of(xla / each) for each in files)
        headers = included_by(code, xla)
        headers += included_by("".join(headers), xla)
        classes = re.findall(r"RegisterPass<(?:\w+::)*(\w+)>", code)
        passes[platform] = sorted({pass_name(each, headers) for each in classes})
        bodies = re.findall(r"SupportedStages\(\)[^{;]*\{([^}]*)\}", code)
        stages[platform] = sorted(set(re.findall(r'"(.*?)"', "".join(bodies))))
    options = re.findall(r'tsl::Flag\("(.*?)"', code_of(xla / "hlo/tools/hlo_opt/opt_main.cc"))
    facts = {"options": sorted(options), "stages": stages, "passes": passes}
    SURVEY.write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1], "xla"))
