"""Test files, FileCheck and the launchers of our commands."""

from ..testing import _saved_calls as saved_calls
from ..testing import configure
from ..testing._filecheck import check, finder, split_files
from ..testing._lit import launchers
from ..testing._model import KEYWORDS, KINDS, LitFile, prefixes_in
