"""The tutorial, followed to the letter."""

import os
import re
from pathlib import Path

import pytest
from helpers import BIN

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()


@pytest.mark.slow
def test_empty_folder_to_green_suite_to_lost_donation_and_copied_cache(run, tmp_path):
    environment = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "JAX_PLATFORMS": "cpu"}
    verdicts = []
    for prose, language, block in re.findall(r"(?s)(.*?)```(\w+)\n(.*?)```", PAGE):
        if language == "python":
            (tmp_path / re.search(r"Save this as\s`(.*?)`", prose)[1]).write_text(block)
            continue
        for command, shown in re.findall(r"\$ (.*)\n((?:[^$\n].*\n)*)", block):
            done = run("/bin/sh", "-c", command, env=environment, cwd=tmp_path)
            assert done.returncode == ("failed" in shown), done.stdout + done.stderr
            for line in shown.splitlines():
                assert line in done.stdout
            verdicts += [done.returncode] * bool(shown)
    assert verdicts == [0, 0, 1, 0, 1]
