"""A loaded library with its flags: what a platform, and the reading of input, work with."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from .._base.errors import SetupError
from .._base.installation import Build
from .._request.compile import Compile
from ..native.xla.flags import set_logging
from ..native.xla.loading import load_library

if TYPE_CHECKING:
    from ..native.xla.schemas import Schemas

_FIRST_FILE = 200  # Above the descriptors in use, and below any system's limit.
_files: dict[bytes, Path] = {}


class Context:
    """XLA's flags are global and cannot be unset, so a process holds one for each library."""

    def __init__(self, compile_: Compile, build: Build) -> None:
        self.compile, self.build = compile_, build
        self.library, self.options = load_library(build)
        logging = compile_.logging
        set_logging(self.library, logging.min_severity, logging.v, logging.vmodule)

    @property
    def schemas(self) -> "Schemas":
        from ..native.xla.schemas import schemas_of

        return schemas_of(self.library)

    def was_set(self, flag: str) -> bool:
        """Whether the user changed this flag from its default."""
        return self.options.get(flag) != self.options.defaults.get(flag, "")

    def set_own_flag(self, name: str, value: Path) -> None:
        if self.options.set(os.fsencode(f"--{name}={value}")) != "accepted":
            raise SetupError(f"{self.build} does not take --{name}; see hlo-lit doctor")


def file_with(contents: bytes) -> Path:
    """A file whose name is the same in every run, since XLA copies it into its results."""
    if contents not in _files:
        descriptor = _FIRST_FILE + len(_files)
        os.dup2(os.memfd_create("hlo-opt"), descriptor, inheritable=False)
        _files[contents] = Path(f"/proc/self/fd/{descriptor}")
        _files[contents].write_bytes(contents)
    return _files[contents]
