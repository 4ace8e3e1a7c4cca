import json

from benchmarks import orders
from tests.search.reference import lattice


def test_the_benchmark_prints_ours_beside_the_record(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("EINWEAVE_THREADS", "1")  # So that the benchmark's setting is undone.
    ring = lattice(2, 2, extent=4)
    sizes = {str(label): extent for label, extent in ring.sizes.items()}
    files = {
        "ring.json": {"einsum": {"ixs": ring.inputs, "iy": []}, "size": sizes},
        "records.json": {"ring.json": {"published": {"tc": 9.5}}},
    }
    for name, data in files.items():
        (tmp_path / name).write_text(json.dumps(data))
    orders.main([str(tmp_path)])
    row = capsys.readouterr().out.splitlines()[1].split()
    assert row[:7] == ["ring", "4", "7.17", "7.17", "7.17", "9.50", "-"]  # 64 + 64 + 16
