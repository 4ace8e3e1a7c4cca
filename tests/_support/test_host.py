import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import einweave as ew
from einweave._support import host

needs_blas = pytest.mark.skipif(
    not any(x["user_api"] == "blas" for x in threadpool_info()), reason="BLAS cannot be limited"
)


@needs_blas
def test_limits_on_blas_that_are_set_at_run_time_are_seen(monkeypatch):
    monkeypatch.setattr(host, "_cores", lambda: 3)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # too late for BLAS to read it
    for limit, threads in ((2, 2), (1, 1), (4, 3)):
        with threadpool_limits(limit, "blas"):
            assert host.blas_thread_count() == threads


@needs_blas
def test_the_predicted_time_follows_the_limit_and_the_plan_does_not(monkeypatch):
    monkeypatch.setattr(host, "_cores", lambda: 4)
    plans, seconds = [], []
    for limit in (1, 4):
        with threadpool_limits(limit, "blas"):
            plan = ew.plan("ab,bc,cd", *[(2000, 2000)] * 3, dtype=np.float64, memory_limit="9 MiB")
            plans.append((plan.path, plan.slices))
            seconds.append(plan.cost.seconds)
    assert plans[0] == plans[1] and seconds[0] > 1.5 * seconds[1]


def test_a_blas_that_cannot_be_asked_is_taken_to_use_every_core(monkeypatch):
    monkeypatch.setattr(host, "_cores", lambda: 5)
    monkeypatch.setattr(host, "_blas_libraries", list)
    assert host.blas_thread_count() == 5


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_an_outer_group_limits_an_unlimited_inner_one(tmp_path):
    write(tmp_path, {"proc/self/cgroup": "0::/job/step\n"})
    for group, limit in (("job", "1000\n"), ("job/step", "max\n")):
        figures = "anon 300\nactive_file 100\ninactive_file 200\n"
        files = {"memory.max": limit, "memory.current": "600\n", "memory.stat": figures}
        write(tmp_path / "sys/fs/cgroup" / group, files)
    assert list(host.memory_headroom(tmp_path)) == [700]


def test_a_version_1_container_sees_its_group_at_the_root(tmp_path):
    write(tmp_path, {"proc/self/cgroup": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n"})
    files = {"limit_in_bytes": "900", "usage_in_bytes": "500", "stat": "total_inactive_file 50\n"}
    write(tmp_path / "sys/fs/cgroup/memory", {f"memory.{name}": x for name, x in files.items()})
    assert list(host.memory_headroom(tmp_path)) == [450]


def test_a_system_without_control_groups_has_no_limit(tmp_path):
    assert list(host.memory_headroom(tmp_path)) == []


def test_quotas_count_in_cores_and_unlimited_groups_have_none(tmp_path):
    write(tmp_path, {"proc/self/cgroup": "3:cpu,cpuacct:/old\n0::/job/step\n"})
    limits = {"job/cpu.max": "250000 100000\n", "job/step/cpu.max": "max 100000\n"}
    for group, quota in (("cpu", "-1"), ("cpu/old", "50000")):
        limits |= {f"{group}/cpu.cfs_quota_us": quota, f"{group}/cpu.cfs_period_us": "100000"}
    write(tmp_path / "sys/fs/cgroup", limits)
    assert sorted(host.core_quotas(tmp_path)) == [0.5, 2.5]


@pytest.mark.parametrize("version", ["0.45.0", "0.100.1", "1.0rc1"])
def test_versions_are_compared_as_numbers(version):
    package = SimpleNamespace(__name__="library", __version__=version)
    host.require_version(package, (0, 45))
    with pytest.raises(ew.DeviceError, match=r"needs library 1\.1 or later"):
        host.require_version(package, (1, 1))


@pytest.mark.parametrize(
    ("package", "module"),
    [("llvmlite", "_support.machine_code"), ("numba", "_support.translation")],
)
def test_an_old_compiler_is_refused_with_the_version_that_the_project_requires(package, module):
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8")
    [least] = re.findall(f'"{package}>=(.*)"', project)
    script = f"import {package}; {package}.__version__ = '0.9.1'; import einweave.{module}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.endswith(
        f"DeviceError: einweave needs {package} {least} or later, and this is 0.9.1; upgrade it\n"
    )
