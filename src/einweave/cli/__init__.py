"""The `einweave` command: flags in, text out."""

import argparse
import sys
from collections.abc import Sequence

from einweave.cli import solve
from einweave.errors import EinweaveError

BAD_INPUT, INTERRUPTED = 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "einweave", description="Exact answers by tensor contraction, on CPU and NVIDIA GPU."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    solve.add_arguments(commands.add_parser("solve", help="solve the problem in a file exactly"))
    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except EinweaveError as error:
        print(f"einweave: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0
