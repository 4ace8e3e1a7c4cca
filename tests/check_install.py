"""Installs a wheel and a git URL into clean environments, and uses each as a new user would.

It downloads every dependency, so it is no part of the suite. The git URL gives the last commit.
"""

import json
import math
import os
import platform
import subprocess
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "src" / "einweave"
COMPILED = Path("data", "kernels")
BELL_PAIR = 'OPENQASM 2.0; include "qelib1.inc"; qreg q[2]; h q[0]; cx q[0], q[1];'


class Environment:
    def __init__(self, folder: Path) -> None:
        venv.create(folder, with_pip=True)
        self.folder = folder

    def run(self, program, *arguments) -> str:
        command = [self.folder / ("Scripts" if os.name == "nt" else "bin") / program, *arguments]
        variables = os.environ | {"PYTHONPATH": "", "EINWEAVE_CACHE": str(self.folder / "cache")}
        return subprocess.check_output(command, cwd=self.folder, env=variables, encoding="utf-8")

    def einweave(self, *arguments):
        return json.loads(self.run("einweave", *arguments, "--json"))


def files_in(package: Path) -> set[Path]:
    files = (x for x in package.rglob("*") if x.is_file() and x.suffix != ".pyc")
    return {file.relative_to(package) for file in files if file.parent != package / COMPILED}


def check(source: str, environment: Environment) -> None:
    """Check a plain install from the URL `source`, and then one with the `circuits` extra."""
    environment.run("pip", "install", "--quiet", "--no-compile", source)
    where = environment.run("python", "-c", "import einweave; print(*einweave.__path__)")
    package = Path(where.strip())
    assert package.is_relative_to(environment.folder), package
    assert not (missing := files_in(PACKAGE) - files_in(package)), missing
    assert any((package / COMPILED).iterdir())

    report = environment.einweave("doctor")
    assert report["healthy"]
    assert report["checks"]["qiskit"]["status"] == "absent"
    demo = package / "data" / "regular3_200.edges"
    assert environment.einweave("solve", "independent-set", demo)["value"] == 89

    environment.run("pip", "install", "--quiet", "--no-compile", "einweave[circuits]")
    (environment.folder / "bell.qasm").write_text(BELL_PAIR, "utf-8")
    answer = environment.einweave("solve", "amplitude", "bell.qasm", "--bits", "11")
    assert math.isclose(answer["probability"], 0.5, rel_tol=1e-6)
    print(f"Python {platform.python_version()}: {source} works", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        environment = Environment(scratch / "from-wheel")
        environment.run("pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", scratch, ROOT)
        (wheel,) = scratch.glob("*.whl")
        check(wheel.as_uri(), environment)
        check(f"git+{ROOT.as_uri()}", Environment(scratch / "from-git"))


if __name__ == "__main__":
    main()
