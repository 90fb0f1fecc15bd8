"""A set of wheels that compile together. This class is the installed one."""

import sys
from collections.abc import Mapping, Sequence

from .._base import installation
from .._base.installation import Build

AT_VERSION = "=="  # FOLDER==VERSION names one of the builds in a folder of wheels.

# Each wheel that can serve a platform, the preferred first, and the wheels that must come with it.
Choices = Mapping[str, tuple[str, ...]]


class Release:
    name = ""  # As for --release.
    is_fetched = False  # If so, asking for a build may download it.
    has_jaxlib = True  # If not, the installed one does the chores around a plugin's compile.

    def jaxlib(self) -> Build:
        return installation.jaxlib()

    def plugin(self, choices: Choices, compiler: str) -> Build | None:
        return best_plugin(choices, compiler, sys.path, self.jaxlib().version)

    def mark_of_plugin(self, choices: Choices, compiler: str) -> str | None:
        """What stands for its contents, if it is on an index that tells without a download."""
        return None

    def lack_of(self, title: str) -> str | None:
        """What to say of a plugin that it does not have, if the answer is not to install it."""
        return None


def best_plugin(choices: Choices, compiler: str, sites: Sequence[str], jaxlib: str) -> Build | None:
    """Of several, jaxlib's own release wins, and then the first wheel."""
    builds = (each for name in choices for each in installation.plugin(name, compiler, sites))
    return min(builds, key=lambda build: build.version != jaxlib, default=None)
