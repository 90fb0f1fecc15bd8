"""The hlo-lit command. Each subcommand is a module here."""

import argparse
import sys
from collections.abc import Sequence

import hlo_lit

from . import _audit, _coverage, _doctor

__all__: list[str] = []


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="hlo-lit", description="Tools around HLO tests.")
    parser.add_argument("--version", action="version", version=f"hlo-lit {hlo_lit.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (_audit, _coverage, _doctor):
        command.add_command(commands)
    options = parser.parse_args(arguments)
    try:
        status: int = options.run(options)
    except hlo_lit.Error as error:
        print(f"hlo-lit: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("hlo-lit: interrupted", file=sys.stderr)
        return 130
    return status
