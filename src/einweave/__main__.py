"""Lets `python -m einweave` stand for the `einweave` command."""

import sys

from einweave.cli import command

sys.exit(command())
