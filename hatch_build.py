"""Compiles the kernels that Numba translates into the wheel, to spare each new machine that."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGES = (
    "search.anneal",
    *(f"problems.{x}" for x in ("reduction", "branching", "pruning", "enumeration")),
)


class CompileKernels(BuildHookInterface):
    def initialize(self, version, build_data):
        source = Path(self.root, "src")
        cache = source / "einweave" / "data"
        shutil.rmtree(cache / "kernels", ignore_errors=True)
        options = {"cwd": source, "env": os.environ | {"EINWEAVE_CACHE": str(cache)}}
        programs = (f"from einweave.{x} import load_kernels; load_kernels()" for x in PACKAGES)
        compilers = [subprocess.Popen([sys.executable, "-c", x], **options) for x in programs]
        if any([compiler.wait() for compiler in compilers]):  # noqa: C419 - Each must finish.
            self.app.display_warning("Some kernels will be compiled on their first use.")
        build_data["artifacts"].append("src/einweave/data/kernels")
