"""The limit is kept, refused or planned for again, and memory comes back."""

import gc
import io
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import einweave as ew
from einweave._support import host, terminal
from einweave.backends.cpu import program, workspace
from einweave.runtime import execution
from einweave.runtime.cache import CALLS
from tests.memory import check_random_limit, peak_on_host, smallest_limit

COMPLETE = "ab,ac,ad,bc,bd,cd->"
MIB = 1 << 20


def whole(*shape, dtype="f8", seed=0):
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def leave_free(monkeypatch, free_bytes):
    for reading in "free_bytes", "recent_free_bytes":
        monkeypatch.setattr(host, reading, lambda: free_bytes)


def complete_graph(side):
    ab, ac, ad, bc, bd, cd = operands = [whole(side, side, seed=seed) for seed in range(6)]
    return operands, sum(ab[a] @ ((bd * ad[a]) @ cd.T * bc) @ ac[a] for a in range(side))


@pytest.mark.parametrize("seed", range(60))
def test_random_networks_keep_random_limits(seed, device, chunks_of):
    if seed % 2:
        chunks_of(seed % 3 + 1)
    check_random_limit(seed, device)


def test_a_long_label_is_cut_into_blocks_and_not_single_values(device):
    shapes = [(125, 1160)] * 3 + [(1160, 1160)] * 3
    limit = 16 * MIB if device == "cpu" else 256 * MIB
    free, tight = (
        ew.plan(COMPLETE, *shapes, dtype="f8", device=device, memory_limit=x) for x in (None, limit)
    )
    assert free.cost.peak_bytes > limit >= tight.cost.peak_bytes
    assert max(tight.slices.values()) > 1
    assert tight.cost.multiply_adds < 1.01 * free.cost.multiply_adds
    assert "blocks of" in str(tight)


def test_a_chain_of_casts_is_converted_one_operand_at_a_time():
    operands = [whole(300, 300, dtype="i1", seed=seed).clip(-1, 1) for seed in range(4)]
    plan = ew.plan("a,ab,bc,cd,de->e", whole(300), *operands, memory_limit=MIB)
    assert plan.slices == {}
    want = np.linalg.multi_dot([whole(300), *(x.astype("f8") for x in operands)])
    assert_array_equal(plan(whole(300), *operands), want)


def test_partial_sums_of_operands_in_place_are_within_the_limit():
    a, x = whole(6000, 700, dtype="f4"), whole(700, dtype="f4")
    plan = ew.plan("ij,j->i", a, x, semiring="max-plus", memory_limit="64 KiB")
    plan(a, x)
    got, used = peak_on_host(lambda: plan(a, x))
    assert_array_equal(got, (a + x).max(1))
    assert used - got.nbytes <= plan.cost.peak_bytes <= 64 << 10


def test_a_plan_called_with_operands_that_need_a_cast_still_keeps_its_limit():
    a, b = whole(1000, 1000), whole(1000, 2)
    plan, narrow = ew.plan("ij,jk", a, b, memory_limit=MIB), a.astype("i1")
    plan(narrow, b)
    got, used = peak_on_host(lambda: plan(narrow, b))
    assert_array_equal(got, a @ b)
    assert used <= MIB + got.nbytes


def test_integers_that_need_a_wider_dtype_still_keep_the_limit():
    a = whole(700, 700, dtype="i2") * 3000
    options = {"semiring": "max-plus", "memory_limit": MIB}
    ew.einsum("ij,j->i", a, a[0], **options)
    got, used = peak_on_host(lambda: ew.einsum("ij,j->i", a, a[0], **options))
    assert_array_equal(got, (a.astype("i8") + a[0]).max(1))
    assert used <= MIB + got.nbytes


def test_files_are_read_and_written_a_block_at_a_time(tmp_path, device):
    a = np.memmap(tmp_path / "a", "i2", "w+", shape=(1500, 1100))
    out = np.memmap(tmp_path / "out", "f8", "w+", shape=(1100, 1500))
    a[:], scale = whole(1500, 1100), whole(1100, dtype="f4")
    options = {"out": out, "dtype": "f4", "device": device, "memory_limit": MIB}
    ew.einsum("ij,j->ji", a, scale, **options)
    got, used = peak_on_host(lambda: ew.einsum("ij,j->ji", a, scale, **options))
    assert got is out
    assert_array_equal(out, (a * scale).T)
    assert used < (MIB if device == "cpu" else 4 * MIB)


def test_the_slices_do_not_depend_on_the_threads(monkeypatch):
    plans = []
    for threads in ("1", "3", "64"):
        monkeypatch.setenv("EINWEAVE_THREADS", threads)
        options = {"dtype": "f4", "semiring": "max-plus", "memory_limit": "8 MiB"}
        plans.append(ew.plan(COMPLETE, *[(400, 400)] * 6, **options))
    assert plans[0].slices == plans[1].slices == plans[2].slices != {}
    assert plans[0].cost.peak_bytes < plans[2].cost.peak_bytes <= 8 * MIB


@pytest.mark.parametrize("slices", [None, {"a": 12, "b": 12, "c": 12}])
def test_a_refusal_names_a_limit_that_works(device, slices):
    operands, want = complete_graph(12)
    options = {"device": device, "slices": slices}
    limit = smallest_limit(COMPLETE, *operands, **options)
    assert ew.plan(COMPLETE, *operands, **options, memory_limit=limit)(*operands) == want


def test_a_hopeless_limit_for_a_large_network_is_refused_before_any_search():
    chain = ew.Network([(i, i + 1) for i in range(2000)], (), dict.fromkeys(range(2001), 2))
    with pytest.raises(
        ew.MemoryLimitError, match=r"addresses of the operands alone need 234.4 KiB"
    ):
        ew.plan(chain, memory_limit="1 KiB", optimize=lambda *network: 1 / 0)


def test_a_kept_arena_is_used_again_and_freed_with_its_plan():
    a, b = whole(2100, 2), whole(2, 2100)
    arguments, want = ("ij,jk,kl,li->", a, b, a, b), np.trace((b @ a) @ (b @ a))
    options = {"optimize": [(0, 1), (0, 1), (0, 1)]}  # Both halves are 35 MB.
    ew.einsum(*arguments, **options)
    tracemalloc.start()
    try:
        assert ew.einsum(*arguments, **options) == want
        assert tracemalloc.get_traced_memory()[0] < MIB
        plan = ew.plan(*arguments, **options)
        plan(a, b, a, b)
        tracemalloc.reset_peak()
        held = tracemalloc.get_traced_memory()[0]
        assert plan(-a, b, a, b) == -want
        assert 32 * MIB < held > tracemalloc.get_traced_memory()[1] - MIB
        del plan
        assert tracemalloc.get_traced_memory()[0] < MIB
    finally:
        tracemalloc.stop()


def test_hundreds_of_slices_in_tiny_pieces_leave_nothing_behind():
    check_random_limit(1462, "cpu", 2_000_000)


def test_operands_that_need_no_copy_take_none_of_the_limit():
    chain = ew.Network([(i, i + 1) for i in range(30)], (0, 30), dict.fromkeys(range(31), 1000))
    plan = ew.plan(chain, memory_limit="4 MiB")
    assert plan.cost.seconds < 1.5 * ew.plan(chain).cost.seconds


def test_a_limit_named_for_mixed_dtypes_works_for_those_operands():
    a, x = whole(9, 9, dtype="i2"), whole(9)
    limit = smallest_limit("ij,j", a, x, semiring="max-plus")
    assert_array_equal(
        ew.einsum("ij,j", a, x, semiring="max-plus", memory_limit=limit), (a + x).max(1)
    )


def test_only_an_out_that_really_overlaps_needs_a_copy():
    both = whole(400, 800)
    ew.einsum("ij->ji", both[:, :400], out=both[:, 400:], memory_limit="200 KiB")
    assert_array_equal(both[:, 400:], both[:, :400].T)
    with pytest.raises(ew.MemoryLimitError, match="copy of the result, as for an overlapping out"):
        ew.einsum("ij->ji", both[:, :400], out=both[:, 1:401], memory_limit="200 KiB")


def test_more_slices_than_could_ever_finish_are_refused():
    with pytest.raises(ew.MemoryLimitError, match=r"even in 2\^.* slices, the smallest plan needs"):
        ew.plan(COMPLETE, *[(10**9, 10**9)] * 6, dtype="f8", memory_limit="1 GiB")
    huge = np.broadcast_to(1.0, (10**5, 10**5))
    with pytest.raises(ew.MemoryLimitError, match=r"could never finish.* years on cpu, in 2\^"):
        ew.einsum(COMPLETE, *[huge] * 6, memory_limit="1 GiB")


def test_a_result_larger_than_memory_is_refused_with_the_remedy():
    with pytest.raises(ew.MemoryLimitError, match=r"result takes 7.105 PiB.*memmap"):
        ew.einsum("i,j,k->ijk", *[np.ones(10**5)] * 3)


def test_a_run_of_hours_says_so_first_and_stops_at_ctrl_c(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(program._CpuRun, "launch", interrupt)
    operands = [np.broadcast_to(np.float32(1), (12_000, 12_000))] * 6
    warning = pytest.warns(RuntimeWarning, match=r"will take about [\d.]+ (h|days) on cpu")
    with warning as caught, pytest.raises(KeyboardInterrupt):
        ew.einsum(COMPLETE, *operands, memory_limit="64 MiB")
    assert caught[0].filename == __file__


def test_a_long_run_shows_its_progress_on_a_terminal(monkeypatch, device):
    stream = io.StringIO()
    stream.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", stream)
    for name in ("QUIET_SECONDS", "REDRAW_SECONDS"):
        monkeypatch.setattr(terminal, name, 0)
    monkeypatch.setattr(execution, "MAX_SHORT_SECONDS", 0)
    a = whole(8, 5)
    assert_array_equal(ew.plan("ij->i", a, slices={"i": 2}, device=device)(a), a.sum(1))
    assert "contracting: 75.0% of 4 slices, about 1 s left" in stream.getvalue()
    assert stream.getvalue().endswith(terminal.ERASE_LINE)


def test_the_default_limit_is_most_of_what_is_free(monkeypatch):
    leave_free(monkeypatch, 40 * MIB)
    operands, want = complete_graph(200)
    plan = ew.plan(COMPLETE, *operands)
    assert 16 * MIB < plan.cost.peak_bytes <= 32 * MIB
    assert plan(*operands) == want
    assert ew.plan(COMPLETE, *(x.shape for x in operands), dtype="f8").slices == {}


def test_a_plan_that_finds_less_memory_than_it_needs_plans_again_once(monkeypatch):
    operands, want = complete_graph(200)
    plan = ew.plan(COMPLETE, *operands)
    leave_free(monkeypatch, 40 * MIB)
    with pytest.warns(RuntimeWarning, match="40 MiB is free; planned again for 28 MiB") as caught:
        assert plan(*operands) == want
        got, used = peak_on_host(lambda: plan(*operands))
    assert (got, len(caught)) == (want, 1)
    assert used <= 28 * MIB


def test_a_failed_allocation_releases_the_caches_and_plans_again(monkeypatch):
    allocate = workspace.allocate_aligned

    def scarce(count):
        if count > 20 * MIB:
            raise MemoryError
        return allocate(count)

    monkeypatch.setattr(workspace, "allocate_aligned", scarce)
    operands, want = complete_graph(150)
    ew.einsum("i->", np.ones(3), semiring="max-plus")
    with pytest.warns(RuntimeWarning, match="could not be allocated on cpu.*planned again"):
        assert ew.plan(COMPLETE, *operands)(*operands) == want
    assert not CALLS


def test_remembered_plans_are_bounded_in_number_and_bytes_and_can_be_released(monkeypatch):
    for n in range(CALLS.max_entries + 20):
        assert ew.einsum("i->", np.ones(n), memory_limit="50%") == n
    assert len(CALLS) == CALLS.max_entries
    monkeypatch.setattr(CALLS, "max_bytes", 100_000)
    ew.einsum("i->", np.ones(9999), memory_limit="50%")
    assert 1 < len(CALLS) < 50
    ew.release_memory()
    assert not CALLS


def test_dropping_a_plan_frees_what_it_made_of_constants_at_once():
    a, x = whole(700, 700), whole(700)
    gc.disable()
    tracemalloc.start()
    try:
        plan = ew.plan("ab,bc,c->a", a, a, x, constants=[0, 1])
        assert_allclose(plan(a, a, x), a @ (a @ x))
        held = tracemalloc.get_traced_memory()[0]
        del plan
        assert held - tracemalloc.get_traced_memory()[0] >= a.nbytes
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_large_result_starts_on_a_cache_line_in_repeated_calls_too():
    a = np.ones((1024, 1024))
    plan = ew.plan("ij->ji", a)
    results = [plan(a) for _ in range(4)]
    assert [result.ctypes.data % 64 for result in results] == [0] * 4


def test_a_streamed_product_is_as_quick_as_with_the_widest_panel_held():
    side, options = 44_800, {"device": "gpu", "memory_limit": "2 GiB"}
    never_read = np.lib.stride_tricks.as_strided(np.zeros(1, "f4"), (side, side), (4 * side, 4))
    found, by_hand = (
        ew.plan("ij,jk->ik", never_read, never_read, slices=slices, **options).cost.seconds
        for slices in (None, {"k": 6400, "i": 1024})
    )
    assert found <= 1.05 * by_hand
