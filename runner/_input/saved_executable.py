"""Saved executables: XLA's serialized form, followed by a stamp that says what made it.

The stamp is a protobuf field that XLA's schemas do not have, of a fixed size:
tag, length, then JSON padded with spaces.
"""

import hashlib
import json
from typing import NamedTuple

from .._base.errors import CompileError
from .._base.installation import Build

FORMAT = 1

_MARK = b'\xfa\xff\xff\xff\x0f\x80\x02{"hlo-lit-executable":'  # Field 2^29 - 1, 256 bytes.
_STAMP_SIZE = 7 + 256


class Saved(NamedTuple):
    platform: str
    distribution: str
    version: str
    serialized: bytes

    def require(self, file: str, platform: str, build: Build) -> None:
        """XLA promises nothing about loading an executable in another release."""
        if (self.platform, self.distribution, self.version) != (
            platform,
            build.distribution,
            build.label[-64:],
        ):
            fix = f"compile it again, or run: pip install {self.distribution}=={self.version}"
            if self.version.endswith(")"):
                fix = "compile it again, or give --release the build that made it"
            if self.platform != platform:
                fix = f"pass --platform={self.platform}"
            raise CompileError(
                f"{file} was compiled for {self.platform} by {self.distribution} {self.version}, "
                f"but this is {platform} with {build}; {fix}"
            )


def stamp(serialized: bytes, platform: str, build: Build) -> bytes:
    facts = {
        "hlo-lit-executable": FORMAT,
        "platform": platform,
        "distribution": build.distribution,
        "version": build.label[-64:],
        "sha256": hashlib.sha256(serialized).hexdigest(),
    }
    text = json.dumps(facts, separators=(",", ":")).encode()
    return serialized + (_MARK[:7] + text).ljust(_STAMP_SIZE)


def is_stamped(data: bytes) -> bool:
    # A line end follows the stamp when the file was written to stdout.
    return data.removesuffix(b"\n")[-_STAMP_SIZE:].startswith(_MARK)


def read(data: bytes, file: str) -> Saved:
    if not is_stamped(data):
        raise CompileError(
            f"{file} is not a whole executable from hlo-opt; make one with --stage=executable"
        )
    data = data.removesuffix(b"\n")
    serialized = data[:-_STAMP_SIZE]
    try:
        facts = json.loads(data[-_STAMP_SIZE + 7 :])
        if facts["hlo-lit-executable"] != FORMAT:
            raise CompileError(f"{file} was written by a newer hlo-lit; upgrade hlo-lit")
        if facts["sha256"] == hashlib.sha256(serialized).hexdigest():
            return Saved(facts["platform"], facts["distribution"], facts["version"], serialized)
    except (ValueError, KeyError):
        pass
    raise CompileError(f"{file} is damaged: it does not match its checksum; compile it again")
