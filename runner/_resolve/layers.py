"""Lays one source of settings over another, and completes the result."""

import codecs
import contextlib
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from .. import _builds, _platforms
from .._base import host
from .._base.errors import SetupError, UsageError
from .._base.files import absolute, read_text
from .._base.installation import Build
from .._base.section import Section
from .._platforms.cpu import HOST
from .._request import debug_flags, device_options
from .._request.compile import DEFAULT, XLA_FLAGS, Compile, field_of
from .._request.options import (
    OPTIONS,
    SPECIFICATION_FLAG,
    Role,
    name_of,
    names_a_place,
    reads_a_file,
)
from .._request.pipeline import Pipeline
from .._request.settings import Settings
from . import folders, that_machine

_NO_FIELD = Role.DESTINATION | Role.INFO
_NEED_NO_COMPILER = ("passes", "passes-file", "emit-proto", "list-passes")


class Gap(NamedTuple):
    """Something that an input should say of its compile, and does not."""

    message: str
    closed_by: Collection[str] = ()  # Any of these settings. With none, it is the GPU.
    matters_to_cpus: bool = False


class Input(NamedTuple):
    """Modules, with what their source says of their compile."""

    sections: tuple[Section, ...] = ()
    said: Settings = Settings()
    lowered_for: str = ""
    gaps: Sequence[Gap] = ()
    files: Mapping[str, bytes] = {}  # Those that `said` names, if they have been read.


def of_input(input_: Input, environment: Mapping[str, str]) -> Compile:
    """What the input says, and XLA_FLAGS over that."""
    said = _under(Compile(sections=input_.sections, files=input_.files), input_.said)
    inherited = Settings(flags=debug_flags.inherited(environment), origin=XLA_FLAGS)
    release = release_for((), environment)
    return _under(said._replace(lowered_for=input_.lowered_for, release=release), inherited)


def settled(
    compile_: Compile,
    given: Sequence[Settings],
    environment: Mapping[str, str],
    gaps: Sequence[Gap] = (),
) -> Compile:
    for each in given:
        compile_ = _under(compile_, each)
    compile_ = _with_files(compile_)._replace(build=None)
    platform = _platforms.of(compile_._replace(platform=_platform(compile_, given, environment)))
    platform.check_target(compile_.target)
    platform.check_topology(compile_.devices.topology)
    device_options.check(compile_.devices)
    for name, path in dict(compile_.debug_options()).items():
        if names_a_place(name) and path not in ("", "-"):
            # A worker cannot enter a deleted folder, and would take the path from another.
            absolute(path, f"--{name}")
    if not (compile_.target or (platform.maker and compile_.value_of(SPECIFICATION_FLAG))):
        origins = {**compile_.origins, "target": DEFAULT}
        compile_ = compile_._replace(target=platform.default_target, origins=origins)
    named = {name for each in given for name in each.names()} | {*dict(compile_.debug_options())}
    is_any_gpu = platform.maker and compile_.origins.get("target") == DEFAULT
    for gap in gaps:
        is_open = named.isdisjoint(gap.closed_by) if gap.closed_by else is_any_gpu
        if is_open and (platform.maker or gap.matters_to_cpus):
            raise UsageError(gap.message)
    if platform.maker:
        # Only a GPU's compiler reads files, and it may pass over a missing one without a word.
        compile_ = _with_files(compile_, required=bool(compile_.sections) or not compile_.target)
    build = _build(compile_, platform)
    cores = (compile_.host_cores or _cores(environment)) if compile_.target == HOST else 0
    return compile_._replace(platform=platform.name, build=build, host_cores=cores)


def _build(compile_: Compile, platform: _platforms.Platform) -> Build | None:
    if not compile_.release:
        with contextlib.suppress(SetupError):  # Another release may be the one to compile it.
            return platform.build()
        return None
    if compile_.sections and not platform.maker and not _builds.named(compile_.release).has_jaxlib:
        raise SetupError(
            f"{compile_.release} has no jaxlib, so it compiles only for a GPU; name one with "
            "--target, or give --release a folder that holds jaxlib's wheel too"
        )
    # What only asks about a platform need not fetch it.
    return platform.build(compile_.release) if compile_.sections else None


def platform_for(given: Settings, environment: Mapping[str, str]) -> _platforms.Platform:
    """That of a plain module under these settings. Of their files, this reads only the GPU's."""
    options = {k: v for k, v in given.options.items() if k in ("platform", "target")}
    flags = (*debug_flags.inherited(environment), *given.flags)
    gpu = tuple(each for each in flags if name_of(each) == SPECIFICATION_FLAG)
    release = release_for([given], environment)
    compile_ = _with_files(Compile(flags=gpu[-1:], release=release).replace(**options))
    return _platforms.of(compile_._replace(platform=_platform(compile_, [given], environment)))


def release_for(given: Sequence[Settings], environment: Mapping[str, str]) -> str | None:
    named = (each.options["release"] for each in reversed(given) if "release" in each.options)
    return next(named, None) or _builds.in_environment(environment)


def _platform(compile_: Compile, given: Sequence[Settings], environment: Mapping[str, str]) -> str:
    if compile_.platform:
        return compile_.platform
    if compile_.target:
        # An unknown name goes to a platform that can suggest another.
        return (_platforms.owner(compile_.target) or _platforms.CUDA).name
    if any(e.options.get(name, False) is not False for e in given for name in _NEED_NO_COMPILER):
        return _platforms.TRANSFORMS.name
    return environment.get("HLO_OPT_PLATFORM", "").lower() or "gpu"


def _under(compile_: Compile, given: Settings) -> Compile:
    """Each setting replaces the one of its name, and whatever else cannot stand beside it."""
    options = {k: v for k, v in given.options.items() if not OPTIONS[k].role & _NO_FIELD}
    if "passes-file" in options:
        if "passes" in options:
            raise UsageError("--passes and --passes-file both give a pipeline; keep one")
        options["passes"] = Pipeline.parse(read_text(options.pop("passes-file"), "--passes-file"))
    # Here, a pass that was disabled can be enabled again. To XLA, such a list only grows.
    emptied = {name_of(each) for each in given.flags if each.endswith("=")}
    replaced = emptied.intersection(debug_flags.NAME_PASSES)
    own = Compile(compiler_options=options.get("compiler_options", ()), flags=tuple(given.flags))
    if path := options.get("debug_options_file"):
        text = that_machine.left_out_of(path, read_text(path, "--debug_options_file"), given)
        own = own._replace(debug_options_file=path, files={path: text.encode()})
        replaced.update(name for name, _ in debug_flags.in_text_proto(text))
    inherited = {
        name_of(each) for each in compile_.flags if compile_.origins.get(each) == XLA_FLAGS
    }
    compile_ = compile_.without_flags((replaced - inherited).__contains__)
    compile_ = compile_._replace(files={**compile_.files, **own.files})
    compile_ = _on_machine(compile_, given, own.value_of(SPECIFICATION_FLAG))
    if (fields := options.get("compiler_options")) is not None:
        compile_ = compile_.without_flags(dict(fields).__contains__)
        options["compiler_options"] = (*compile_.compiler_options, *fields)
    if number := options.pop("section", None):
        compile_ = only_section(compile_, number)
    changes: dict[str, Any] = {field_of(name): value for name, value in options.items()}
    if "target" in changes:
        changes["target"] = changes["target"] or None
    compile_ = compile_.replace(**changes).with_flags(*given.flags)
    origins = {**compile_.origins, **dict.fromkeys((*options, *given.flags), given.origin)}
    return compile_._replace(origins={key: origin for key, origin in origins.items() if origin})


def only_section(compile_: Compile, number: int | None) -> Compile:
    """With no number, there must be only one."""
    count = len(compile_.sections)
    found = [each for each in compile_.sections if number in (None, each.number or 1)]
    if len(found) != 1 and count:
        raise UsageError(
            f"{compile_.file} holds {count} module{'s' if count > 1 else ''}; "
            f"pick one with --section, from 1 to {count}"
        )
    return compile_._replace(sections=tuple(found))


def _on_machine(compile_: Compile, given: Settings, described: str | None) -> Compile:
    """Less what it says of a machine that `given` takes the place of, by a name or a file."""
    platform, target = given.options.get("platform"), given.options.get("target")
    if target and described and SPECIFICATION_FLAG in given.names():
        raise UsageError(f"--target and --{SPECIFICATION_FLAG} both name a GPU; keep one")
    if given.origin == XLA_FLAGS and compile_.platform == "cpu":
        return compile_
    if target or described:
        compile_ = compile_.without_flags(SPECIFICATION_FLAG.__eq__)._replace(target=None)
    if not (compile_.platform and (platform or target or described)):
        return compile_
    old = _platforms.of(_with_files(compile_))
    wanted = Compile(platform or ("gpu" if described else ""), target or None, files=compile_.files)
    wanted = _with_files(wanted.with_flags(f"--{SPECIFICATION_FLAG}={described or ''}"))
    new = _platforms.of(wanted._replace(platform=_platform(wanted, (), {})))
    stays = old.maker and platform == "gpu" and not (target or described)
    if new.name == old.name or stays:
        return compile_
    if compile_.lowered_for and not platform and (described or _platforms.owner(target)):
        raise UsageError(
            f"{compile_.file} was lowered for {old.name}, and JAX lowers a program in another way "
            f"for {new.name}; lower it for that, or add --platform={new.name} to use it as it is"
        )
    # The flags of one backend may be unknown to another's release.
    foreign = ("xla_gpu_",) if new is _platforms.CPU and old.maker else (SPECIFICATION_FLAG,)
    compile_ = compile_.without_flags(lambda name: name.startswith(foreign))
    topology = compile_.devices.topology if new.maker else None
    return compile_.replace(platform="", target=None, topology=topology, lowered_for="")


def _with_files(compile_: Compile, required: bool = False) -> Compile:
    """With the contents of each file that it names, and of no other."""
    paths = {compile_.debug_options_file: "debug_options_file"}
    options = compile_.debug_options()
    last = dict(options)
    for name, path in options:
        # These two are lists.
        counts = path == last[name] or name in ("xla_gpu_llvm_ir_file", "xla_gpu_ptx_file")
        is_idle = name == SPECIFICATION_FLAG and compile_.target
        if reads_a_file(name) and counts and not (is_idle or that_machine.is_topology(path)):
            paths[path] = name
    files: dict[str, bytes] = {}
    for path in filter(None, paths):
        known = {k: v for k, v in compile_.files.items() if f"{k}/".startswith(f"{path}/")}
        try:
            files |= known or _read(path)
        except UsageError as error:
            if required:
                raise UsageError(f"--{paths[path]}: {error}") from None
    return compile_._replace(files={k: v.removeprefix(codecs.BOM_UTF8) for k, v in files.items()})


def _read(path: str) -> dict[str, bytes]:
    if not os.path.isdir(path):
        return {path: folders.read("./-" if path == "-" else path)}
    with folders.opened(path) as files:
        return {f"{path}/{os.path.basename(name)}": each.read() for name, each in files.items()}


def _cores(environment: Mapping[str, str]) -> int:
    """As JAX's CPU client counts them."""
    reserved = (environment.get(each, "") for each in ("PJRT_NPROC", "NPROC"))
    return next((int(each) for each in reserved if each.isdecimal()), host.cores())
