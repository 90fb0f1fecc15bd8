"""Which wheels a compile uses: the installed ones, a published release, or a user's own build."""

import os
import re
from collections.abc import Mapping

from .._base import files
from .._base.errors import UsageError
from .release import AT_VERSION, Release

__all__ = ["Release"]

VARIABLE = "HLO_LIT_RELEASE"
INSTALLED = "installed"
FORMS = "a version of jaxlib, a wheel, a folder of wheels or a Python environment"

_VERSION = r"(?i)v?\d+(\.\d+)*(\.?(a|b|rc|post|dev)\d+)*(\+[a-z0-9]+([-._][a-z0-9]+)*)?"


def is_version(name: str) -> bool:
    return bool(name and re.fullmatch(_VERSION, name))


def name_of(text: str) -> str:
    """What --release says, in a form that means the same in any folder. Raises ValueError."""
    if text == INSTALLED:
        return text
    if is_version(text):
        from packaging.version import Version

        return str(Version(text))
    text = os.path.expanduser(text)
    folder, _, version = text.rpartition(AT_VERSION)
    if not (os.path.exists(text) or (os.path.isdir(folder) and is_version(version))):
        raise ValueError(f"it is no version, and there is no such file; give {FORMS}")
    # A link is not followed: an environment's Python is one.
    return files.absolute(text, "the release")


def chosen(text: object, source: str) -> str | None:
    """As `name_of`, for a setting that may be None. `source` names it in errors."""
    try:
        return None if text is None else name_of(str(text))
    except ValueError as error:
        raise UsageError(f"{source}={text}: {error}") from None


def in_environment(environment: Mapping[str, str] = os.environ) -> str | None:
    return chosen(environment.get(VARIABLE) or None, VARIABLE)


def named(name: str | None) -> Release:
    """With no name, that of HLO_LIT_RELEASE or else the installed wheels."""
    name = name or in_environment()
    if not name or name == INSTALLED:
        return Release()
    if is_version(name):
        from .published import PublishedRelease

        return PublishedRelease(name)
    from . import own

    return own.at(name)
