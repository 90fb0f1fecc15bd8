"""hlo-lit capture: run a JAX program, and save each module that it compiles."""

import argparse
import itertools
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hlo_lit import _platforms
from hlo_lit._base.errors import CompilerCrash, MachineLimit, UsageError
from hlo_lit._base.files import write_whole
from hlo_lit._client import Client
from hlo_lit._compile import captured
from hlo_lit._request.compile import Compile
from hlo_lit._request.device_options import parse_topology
from hlo_lit._request.settings import Settings
from hlo_lit._resolve import Input, resolve
from hlo_lit._resolve.inputs import BESIDE_BYTECODE, CAPTURED

from ..._cli.messages import complain, inform, say, trying_to
from ..._cli.options import add_output
from . import sitecustomize_hook


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s -o DIR [--name REGEX] [--target NAME [--topology SIZES]] -- COMMAND..."
    parser.description = f"{parser.description}; the exit status is the program's"
    add_output(parser, "DIR", "the folder to save in")
    parser.add_argument(
        "--name", default="", metavar="REGEX", help="save only modules with this in their name"
    )
    parser.add_argument(
        "--target", metavar="NAME", help="run on the CPU, and save the modules for this target"
    )
    parser.add_argument(
        "--topology",
        metavar="SIZES",
        help="the target's GPUs, as in 1x1x8; by default, one for each CPU device of the program",
    )
    parser.set_defaults(rest=[])


def run(options: argparse.Namespace) -> int:
    if not options.rest:
        raise UsageError("give the program after '--', as in: capture -o DIR -- python train.py")
    try:
        re.compile(options.name)
    except re.error as error:
        raise UsageError(f"--name={options.name} is not a regex: {error.msg}; mend it") from None
    target = options.target and options.target.lower()
    variables = _variables_for(target, options.topology) | {sitecustomize_hook.FILTER: options.name}
    folder = Path(options.output)
    # Find out before a long run, not after it.
    with trying_to(f"write in {folder}", "name another folder"):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()

    with tempfile.TemporaryDirectory(prefix="hlo-lit-", ignore_cleanup_errors=True) as hook:
        shutil.copyfile(sitecustomize_hook.__file__, Path(hook, "sitecustomize.py"))
        status = _run_program(options.rest, hook, variables)
        records = sorted(Path(hook).glob("*.record"))
        names = {path: captured.Record.read(path).name for path in records}
        wanted = [path for path, name in names.items() if re.search(options.name, name)]
        modules = _convert(wanted) if wanted else []
    if target:
        modules = [e._replace(compile=e.compile.replace(target=target)) for e in modules]
    saved = {_save(each, folder): each for each in modules}

    if status:
        inform(f"{shlex.join(options.rest)} ended with status {status}")
    if not saved:
        complain(_why_nothing(list(names.values()), options.name))
        return status or 1
    inform(f"saved {len(saved)} module{'s' if len(saved) > 1 else ''}. Compile with:")
    for path, module in saved.items():
        say(f"  {shlex.join(['hlo-opt', str(path), *module.compile.words()])}")
        for warning in module.warnings:
            say(f"    warning: {warning}")
    return status


def _variables_for(target: str | None, topology: str | None) -> dict[str, str]:
    """Those that have the program lower for this target, if there is one."""
    if target is None:
        if topology is not None:
            raise UsageError("--topology is that of a --target; name one")
        return {sitecustomize_hook.GPU: ""}
    platform = _platforms.of(resolve(Input(), Settings({"target": target})))
    platform.check_topology(None if topology is None else parse_topology(topology))
    if not platform.maker:
        return {sitecustomize_hook.GPU: "", "JAX_PLATFORMS": "cpu"}
    platform.require_tools(platform.build())
    return {sitecustomize_hook.GPU: target, sitecustomize_hook.TOPOLOGY: topology or ""}


def _convert(paths: Sequence[Path]) -> list[captured.Captured]:
    try:
        return Client(Compile("transforms")).run(captured.convert, paths)
    except (CompilerCrash, MachineLimit) as crash:
        if len(paths) == 1:
            return Client(Compile("transforms")).run(captured.convert, paths, str(crash))
        return _convert(paths[: len(paths) // 2]) + _convert(paths[len(paths) // 2 :])


def _run_program(command: Sequence[str], hook: str, variables: dict[str, str]) -> int:
    """Its status, as a shell gives it."""
    path = os.pathsep.join(filter(None, [hook, os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path, **variables}
    with trying_to(f"run {command[0]}", "give a command, as in -- python train.py"):
        program = subprocess.Popen(command, env=environment, close_fds=False)
    # Stopping a long run is the usual way to end a capture. Ctrl-C reaches the program by itself.
    handlers = {signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN)}
    for each in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(each) != signal.SIG_IGN:
            handlers[each] = signal.signal(each, lambda number, _: program.send_signal(number))
    try:
        status = program.wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return 128 - status if status < 0 else status


def _save(module: captured.Captured, folder: Path) -> Path:
    """Under the first of NAME, NAME.2 and so on that is free or already holds just this."""
    line = os.fsencode(CAPTURED + " ".join(shlex.join(module.compile.words()).splitlines()) + "\n")
    files = {module.suffix: module.contents, module.suffix + BESIDE_BYTECODE: line}
    if module.suffix == ".hlo":
        files = {module.suffix: line + module.contents}
    stem = re.sub(r"[^\w-]", "_", module.name, flags=re.ASCII)[:100]
    names = itertools.chain([stem], (f"{stem}.{number}" for number in itertools.count(2)))
    with trying_to(f"write in {folder}", "name another folder"):
        name = next(
            n for n in names if all(_is_free(folder / (n + k), v) for k, v in files.items())
        )
        for suffix, contents in files.items():
            write_whole(folder / (name + suffix), contents)
    return folder / (name + module.suffix)


def _is_free(path: Path, contents: bytes) -> bool:
    if not path.exists():
        return True
    return path.stat().st_size == len(contents) and path.read_bytes() == contents


def _why_nothing(names: list[str], pattern: str) -> str:
    if names:
        known = ", ".join(sorted(set(names))[:50])
        return f"no module's name matches --name={pattern}; the program compiled {known}"
    return (
        "the program compiled nothing with JAX, or its Python ignored PYTHONPATH; "
        "run it without -E, -I and -S, and outside any container"
    )
