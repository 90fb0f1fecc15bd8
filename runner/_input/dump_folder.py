"""Finds the modules in a folder that --xla_dump_to wrote, and the files that go with each."""

import re
import shlex
from pathlib import Path

from .._base.errors import UsageError
from .._request.options import SPECIFICATION_FLAG

SPECIFICATION = "gpu_target_config.pbtxt"

# A proto comes first: it has the values of large constants, which the text leaves out.
_FORMS = tuple(each + end for each in (".hlo.pb", ".txt", ".hlo.pbtxt") for end in ("", ".gz"))
_MARK = ".before_optimizations"
_DUMPED = re.compile(
    r"(.*\.)(?:before_optimizations|after_spmd_partitioner)\.(?:hlo\.pb|txt|hlo\.pbtxt)(?:\.gz)?"
)
_TIMESTAMP = re.compile(r"^\d+\.(?=module_)")
_LISTED = 20

# Flags that say where that machine's files are or what it logs, and leave the result alone.
INCIDENTAL = re.compile(
    r"xla_dump_|xla_(enable_dumping|detailed_logging|force_host_platform_device_count)$"
    r"|xla_pjrt_allow_auto_layout_in_hlo|xla_gpu_(dump_|cuda_data_dir|kernel_cache_file|\w*autotune_cache_(dir|mode))"
)


def module_in(folder: str) -> Path:
    found: dict[str, Path] = {}
    for form in _FORMS:
        for pattern in (f"*{_MARK}{form}", f"*/*{_MARK}{form}"):
            for path in sorted(Path(folder).glob(pattern)):
                found.setdefault(str(path).removesuffix(form), path)
    if not found:
        raise UsageError(
            f"{folder} is a folder with no *{_MARK}.txt in it; give a module, or the folder that "
            "--xla_dump_to names"
        )
    if len(found) == 1:
        return found.popitem()[1]
    sizes = sorted(((path.stat().st_size, str(path)) for path in found.values()), reverse=True)
    rows = [f"{size:>13,} bytes  {shlex.quote(path)}" for size, path in sizes[:_LISTED]]
    rows += [f"and {len(sizes) - _LISTED} smaller ones"] * (len(sizes) > _LISTED)
    raise UsageError(
        f"{folder} holds {len(sizes)} modules; give one of them, and it will be compiled with its "
        "own target and flags:\n" + "\n".join(rows)
    )


def companions(module: Path) -> dict[str, Path]:
    """The other files of a dumped module's compile, by what follows the module's name."""
    found = _DUMPED.fullmatch(module.name)
    if not (found and module.is_file()):
        return {}
    # With --xla_dump_include_timestamp, only some of them start with the time.
    stems = (found[1], _TIMESTAMP.sub("", found[1]))
    return {
        each.name.removeprefix(stem): each
        for each in module.parent.iterdir()
        for stem in stems
        if each.name.startswith(stem) and not _DUMPED.match(each.name)
    }


def name_of(module: Path) -> str:
    """That of the HloModule in a dumped file."""
    parts = _TIMESTAMP.sub("", module.name).split(".")
    return parts[1] if len(parts) > 3 else ""


def holds_options(path: str) -> bool:
    return bool(re.fullmatch(r"(.*module_)\d+\..*\.debug_options", Path(path).name))


def without_that_machine(options: str) -> str:
    """A dump's DebugOptions text, less its dump settings and its paths."""

    def kept(line: re.Match[str]) -> str:
        return "" if INCIDENTAL.match(line[1]) or line[1] == SPECIFICATION_FLAG else line[0]

    return re.sub(r"(?m)^(\w+):.*", kept, options)
