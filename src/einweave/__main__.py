"""Lets `python -m einweave` stand for the `einweave` command."""

import sys

from einweave.cli import main

sys.exit(main())
