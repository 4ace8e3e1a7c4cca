"""Compiles the search's kernels into the wheel, which spares each new machine some seconds."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

COMPILE = "from einweave.search.anneal import load_kernels; load_kernels()"


class CompileKernels(BuildHookInterface):
    def initialize(self, version, build_data):
        source = Path(self.root, "src")
        cache = source / "einweave" / "data"
        shutil.rmtree(cache / "kernels", ignore_errors=True)
        command, settings = [sys.executable, "-c", COMPILE], {"EINWEAVE_CACHE": str(cache)}
        if subprocess.run(command, cwd=source, env=os.environ | settings).returncode:
            self.app.display_warning("The search's kernels will be compiled on their first use.")
        build_data["artifacts"].append("src/einweave/data/kernels")
