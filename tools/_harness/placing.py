"""Lets a test that a tool writes find its files from its own folder, wherever that is moved."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from hlo_lit._base.errors import UsageError
from hlo_lit._base.files import write_whole
from hlo_lit._request.compile import Compile
from hlo_lit._request.options import name_of, names_a_place

FOLDER = "/the-tests-folder/"  # It stands for %S while the rest of a RUN line is escaped.


class Surroundings(NamedTuple):
    folder: Path  # The test's.
    copies: Mapping[str, Path] = {}  # Of the files that must outlive the input, by their paths.

    def relative(self, path: str | Path) -> str:
        # ".." leads out of where a link points.
        parent, name = os.path.split(os.path.abspath(path))
        return os.path.relpath(Path(parent).resolve() / name, self.folder.resolve())

    def locate(self, path: str) -> str:
        own = self.copies.get(path, path)
        return FOLDER + self.relative(own) if os.path.exists(own) else path

    def standalone(self, compile_: Compile) -> Compile:
        """A test runs in a folder of its own, and without today's variables."""

        def placed(flag: str) -> str:
            name, _, path = flag.partition("=")
            is_place = path and names_a_place(name_of(name))
            return f"{name}={FOLDER}{self.relative(path)}" if is_place else flag

        own = compile_.without_flags("xla_dump_to".__eq__).standalone(self.locate)
        return own.replace(flags=tuple(map(placed, own.flags)))


def for_lit(text: str) -> str:
    """Words that are quoted for a shell, as they stand in a RUN line."""
    return text.replace("%", "%%").replace(FOLDER, "%S/")


@contextlib.contextmanager
def beside(test: Path, compiles: Iterable[Compile], force: bool) -> Iterator[Surroundings]:
    """The files that a dump or an archive brings are copied beside the test, which must outlive
    it. If the block fails, what was there before comes back."""
    brought = {
        path: each.files[path]
        for each in compiles
        for flag in each.flags
        if (path := flag.partition("=")[2]) in each.files
        and (each.origins.get(flag) == each.file or not os.path.exists(path))
    }
    copies = {e: test.with_suffix("." + ".".join(Path(e).name.split(".")[-2:])) for e in brought}
    for copy in copies.values():
        if os.path.lexists(copy) and not force:
            raise UsageError(f"{copy} exists; pass --force to replace it")
    test.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        for path, copy in copies.items():
            stack.enter_context(_replaced(copy, brought[path]))
        yield Surroundings(test.parent, copies)


@contextlib.contextmanager
def _replaced(path: Path, contents: bytes) -> Iterator[None]:
    """The old file is only moved aside, so that it comes back even on a full disk."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder; move it, or name another test")
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as aside:
        old = Path(aside, "old")
        with contextlib.suppress(FileNotFoundError):
            path.rename(old)
        try:
            write_whole(path, contents)
            yield
        except BaseException:
            if os.path.lexists(old):
                old.replace(path)
            else:
                path.unlink(missing_ok=True)
            raise
