import json

from benchmarks import orders
from tests.search.reference import lattice, network_of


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


def test_slices_are_scored_with_every_step_in_every_full_block():
    network = network_of("ab,bc,cd->ad", a=2, b=3, c=5, d=7)
    # Three blocks of d, each with 2 * 3 * 5 and 2 * 5 * 3 multiply-adds.
    score = orders.follow(network, [(0, 1), (0, 1)], {"d": 3})
    assert score == (3 * (30 + 30), 3, 15, 6 + 15 + 10)
