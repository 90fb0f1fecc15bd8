"""Finds a module among the files that --xla_dump_to wrote, and what they say of its compile."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterable, Mapping

from .. import _platforms
from .._base.errors import SetupError, UsageError
from .._client import Client, Sinks
from .._input import source
from .._request.compile import Compile
from .._request.options import SPECIFICATION_FLAG
from .._request.settings import Settings
from . import folders, that_machine
from .folders import File
from .layers import Gap, Input

_GPU, _CONFIG, _OPTIONS = "gpu_target_config.pbtxt", "config.pbtxt", "debug_options"
_TUNING = "autotune_results.pbtxt"
_SETTINGS = (_GPU, _CONFIG, _OPTIONS, _TUNING)
_LOADS_TUNING = {"xla_gpu_load_autotune_results_from", "xla_load_autotune_cache_from"}
# A proto comes first: it has the values of large constants, which the text leaves out.
_FORMS = tuple(each + end for each in (".hlo.pb", ".txt", ".hlo.pbtxt") for end in ("", ".gz"))
_MARK = ".before_optimizations"
_WHOLE_MODULE = re.compile(
    r"\.(before_optimizations|after_spmd_partitioner|\S*_after_optimizations)\."
)
# With --xla_dump_include_timestamp, only some files start with the time.
_TIMESTAMP = re.compile(r"^\d+\.(?=module_)")
_STEM = re.compile(rf"(.*?\.)(?:{_MARK[1:]}\..*|(?:{'|'.join(_SETTINGS)})(?:\.gz)?)")
_LAST_MODULE = re.compile(
    r"((?:sm_[\d.]+\w?_|gfx\w+_)?[cg]pu_after_optimizations|after_hlo_passes)\."
)
_LISTED = 20


def read(
    path: str,
    format_: str | None,
    split: bool,
    release: str | None,
    sinks: Sinks | None,
    fork: bool,
) -> Input | None:
    """None if the path is neither a dump nor one of a dump's modules."""
    is_whole = folders.is_folder(path)
    if not (is_whole or path.endswith(_FORMS)):
        return None
    with folders.opened(path if is_whole else os.path.dirname(path), deep=is_whole) as files:
        if is_whole:
            path = _only_module(path, files)
        beside = _beside(os.path.normpath(path), files)
        if os.path.normpath(path) not in files or not (beside or _WHOLE_MODULE.search(path)):
            return None
        for setting in (
            each for each in _SETTINGS if each not in beside and f"{each}.gz" in beside
        ):
            raise UsageError(
                f"{beside[f'{setting}.gz']} has settings of this compile, but is compressed; "
                "gunzip the files beside the module"
            )
        texts = {each: files[beside[each]].read() for each in _SETTINGS if each in beside}
        if _is_stale(path, texts.get(_OPTIONS)) or _has_a_successor(path, files):
            raise UsageError(
                f"{path} is left from an earlier compile, and the files beside it are of a later "
                "one; give the folder, or dump into an empty one"
            )
        data = files[os.path.normpath(path)].read()
    found = Input(tuple(source.sections(data, path, format_, split)))
    unknown_gpu = Gap(
        f"{path}: no *.{_GPU} in the dump describes a GPU of this platform; pass --target or "
        f"--{SPECIFICATION_FLAG}, or --platform=cpu if it is from a CPU"
    )
    if not (is_whole or texts):
        return found._replace(gaps=[unknown_gpu])  # All that the user has is this one file.
    found = _with_settings(found, beside, texts, release, sinks, fork)
    return found._replace(gaps=[unknown_gpu, *found.gaps])


def _only_module(folder: str, files: Mapping[str, File]) -> str:
    forms: dict[str, list[str]] = {}
    for form in _FORMS:
        for path in sorted(each for each in files if each.endswith(_MARK + form)):
            forms.setdefault(path.removesuffix(form), []).append(path)
    if not forms:
        raise UsageError(
            f"{folder} is a folder with no *{_MARK}.txt in it; give a module, or the folder that "
            "--xla_dump_to names"
        )

    def current(paths: list[str]) -> str:
        options = _beside(paths[0], files).get(_OPTIONS) if len(paths) > 1 else None
        return min(paths, key=lambda each: _is_stale(each, options and files[options].read()))

    if len(forms) == 1:
        return current(*forms.values())
    largest = sorted(forms.values(), key=lambda paths: (files[paths[0]].size, paths), reverse=True)
    listed = map(current, largest[:_LISTED])
    rows = [f"{files[each].size:>13,} bytes  {shlex.quote(each)}" for each in listed]
    if len(largest) > _LISTED:
        rows.append(f"and {len(largest) - _LISTED} smaller ones")
    raise UsageError(
        f"{folder} holds {len(forms)} modules; give one of them, and it will be compiled with its "
        "own target and flags:\n" + "\n".join(rows)
    )


def _beside(module: str, files: Mapping[str, File]) -> dict[str, str]:
    """The paths of its compile's other files, by what follows the module's name in theirs."""
    folder, own = os.path.split(module)
    names = [name for at, name in map(os.path.split, files) if at == folder and name != own]
    plain = _TIMESTAMP.sub("", own)
    time = own.removesuffix(plain)
    # A module's name may have dots, so where it ends shows only in the names of other files.
    stems = (found[1] for e in (own, *names) if (found := _STEM.fullmatch(_TIMESTAMP.sub("", e))))
    stem = max((each for each in stems if plain.startswith(each)), key=len, default=None)
    return {
        name.removeprefix(start): os.path.join(folder, name)
        for start in ((stem, time + stem) if stem else ())
        for name in names
        if name.startswith(start)
    }


def _is_stale(module: str, options: bytes | str | None) -> bool:
    """Whether the last compile into the folder wrote no file of this form."""
    if not isinstance(options, bytes):
        return False
    forms = re.findall(rb"(?m)^xla_dump_hlo_as_(text|proto|dot|html|url): true", options)
    if ".hlo.pb" in os.path.basename(module):
        return b"proto" not in forms
    return b"proto" in forms and b"text" not in forms


def _has_a_successor(module: str, files: Mapping[str, File]) -> bool:
    """Whether a later compile has written over the settings, whose names have no time in them."""
    folder, own = os.path.split(module)
    plain = _TIMESTAMP.sub("", own)
    names = (name for at, name in map(os.path.split, files) if at == folder)
    return any(name > own for name in names if plain != name and _TIMESTAMP.sub("", name) == plain)


def _is_mixed(names: Iterable[str]) -> bool:
    """Whether the files are of several compiles. Each kind of compile leaves a last one its own."""
    found = (_LAST_MODULE.search(each) for each in names)
    return len({each[1] for each in found if each}) > 1


def _with_settings(
    found: Input,
    beside: Mapping[str, str],
    texts: Mapping[str, bytes],
    release: str | None,
    sinks: Sinks | None,
    fork: bool,
) -> Input:
    from .._compile import dump_flags

    path, gaps = found.sections[0].file, []
    on_cpu = any("cpu_after_optimizations" in each for each in beside)
    on_gpu = bool(texts.keys() - {_OPTIONS}) or any("gpu_after_opt" in each for each in beside)
    if _is_mixed([path, *beside]) or (on_cpu and texts.keys() & {_GPU, _TUNING}):
        raise UsageError(
            f"{path}: several compiles were dumped under this name, so the files contradict each "
            "other; dump into an empty folder, or give the module on stdin with its options"
        )
    if not texts.keys() & {_OPTIONS, _CONFIG}:
        advice = "pass --debug_options_file=FILE, or /dev/null as that file for XLA's defaults"
        message = f"{path}: the dump has no *.{_OPTIONS}, so its flags are unknown; {advice}"
        gaps.append(Gap(message, ["debug_options_file"], matters_to_cpus=True))
    if on_gpu and not on_cpu and _CONFIG not in texts:
        advice = "pass --compiler_options=JSON, or {} as that object if it had none"
        message = f"{path}: the dump has no *.{_CONFIG}, so its options are unknown; {advice}"
        gaps.append(Gap(message, ["compiler_options"]))

    files = {beside[name]: texts[name] for name in texts}
    gpu = Compile("gpu", flags=(f"--{SPECIFICATION_FLAG}={beside.get(_GPU, '')}",), files=files)
    platform = _platforms.CPU if on_cpu else _platforms.of(gpu) if on_gpu else None
    # A plugin may be of another release than jaxlib, with other flags and defaults.
    reader: _platforms.Platform = _platforms.TRANSFORMS
    with contextlib.suppress(SetupError):
        reader = platform if platform and platform.build(release) else reader
    # With no device, or in a newer format, XLA writes this file with nothing in it.
    is_tuned = bool(re.search(rb"(?m)^results\b", texts.get(_TUNING, b"")))
    paths = beside.get(_OPTIONS), beside.get(_CONFIG), beside.get(_GPU)
    dumped = dump_flags.DumpedFiles(path, files, *paths, is_tuned)
    # The target tells the two CUDA plugins apart.
    client = Client(Compile(reader.name, reader.self_test_target, release=release), sinks, fork)
    options, flags, _, _ = client.run(dump_flags.settings_of, dumped, not on_cpu)
    if platform:
        options = {"platform": platform.name if _GPU in texts or on_cpu else "gpu", **options}
    if on_cpu:
        options = {**options, "target": "host"}

    said, theirs = that_machine.without_its_files(Settings(options, flags, path), files)
    for name in sorted(theirs.keys() - (_LOADS_TUNING if is_tuned else set())):
        gaps.append(Gap(that_machine.missing_file(path, name, theirs[name]), [name]))
    if is_tuned:
        loading = f"--xla_gpu_load_autotune_results_from={beside[_TUNING]}"
        said = said._replace(flags=[*said.flags, loading])
    lowered_for = platform.name if platform and (on_cpu or _GPU in texts) else ""
    return Input(found.sections, said, lowered_for, gaps, files)
