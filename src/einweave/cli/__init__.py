"""The `einweave` command: flags in, text out."""

import argparse
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence

from einweave import __version__
from einweave.cli import doctor, flags, plan, solve
from einweave.errors import EinweaveError

UNHEALTHY, BAD_INPUT, INTERRUPTED, TERMINATED = 1, 2, 130, 143
GC_ALLOCATIONS = 1_000_000  # between collections


def command() -> int:
    """Run the command as the whole process. `main` is for calls within another program."""
    # Collecting cycles would only rescan Numba, and take a fifth of a short run.
    gc.set_threshold(GC_ALLOCATIONS)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A vertex's name may be in any script.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = main()
        sys.stdout.flush()
    except BrokenPipeError:  # The reader of a long list has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "einweave", description="Exact answers by tensor contraction, on CPU and NVIDIA GPU."
    )
    parser.add_argument("--version", action="version", version=f"einweave {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    solve.add_arguments(commands.add_parser("solve", help="solve the problem in a file exactly"))
    plan.add_arguments(commands.add_parser("plan", help="find and price an order for a network"))
    doctor.add_arguments(commands.add_parser("doctor", help="check this installation"))
    arguments, status = parser.parse_args(argv), 0
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            report = arguments.run(arguments)
    except doctor.Unhealthy as findings:
        report, status = str(findings), UNHEALTHY
    except EinweaveError as error:
        print(f"einweave: {error}", file=sys.stderr)
        return BAD_INPUT
    except flags.Terminated:
        return TERMINATED
    except KeyboardInterrupt:
        return INTERRUPTED
    if report is not None:
        sys.stdout.write(f"{report}\n")  # In one piece, since a reader such as head may not wait.
    return status


def _show_warning(message: Warning | str, *source: object, **more: object) -> None:
    print(f"einweave: warning: {message}", file=sys.stderr)
