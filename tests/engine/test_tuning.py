"""Every style gives the right result, and `autotune` keeps only what is measured to be quicker."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import einweave as ew
from einweave.engine import tuning
from einweave.engine.device import CPU, named_device
from einweave.schedule.kernels import Streaming
from tests.reference import Case, draw_operands
from tests.test_kernels import SHAPES

CHAIN = "ij,jk,kl->il"


def restyled(plan, style, path):
    """By way of its file, with every step in this style."""
    stages = plan._binding().program.schedule.stages
    plan.save(path)
    steps = [{**x._asdict(), "style": style} for stage in stages for x in stage.origins]
    path.write_text(json.dumps(json.loads(path.read_text()) | {"tuning": steps}))
    return ew.Plan.load(path)


def kernels(plan):
    return {type(getattr(x, "kernel", x)) for x in plan._binding().program.schedule.kernels}


@pytest.fixture
def operands():
    return list(np.random.default_rng(0).integers(-2, 3, (3, 300, 300)).astype("f4"))


@pytest.mark.parametrize("case", [Case("sum-product", "f4"), Case("max-plus", "f4")], ids=str)
@pytest.mark.parametrize("shapes", range(3))
def test_every_style_matches_the_definition(case, shapes, device, tmp_path):
    for equation, sizes in SHAPES[shapes::3]:
        operands = draw_operands(case, np.random.default_rng(0), equation, sizes)
        plan = ew.plan(equation, *operands, semiring=case.semiring, device=device)
        want = case.expected(equation, operands)
        for style in named_device(device, CPU).styles:
            got = restyled(plan, style, tmp_path / "plan.json")(*operands)
            assert_array_equal(got, want, f"{equation} {style}")


def clock_where(monkeypatch, step_seconds, run_seconds):
    """Makes the time of a step, and of a run, depend on whether all of its kernels stream."""

    def timer(seconds):
        def time(execution, _):
            picks = execution._binding.program.schedule.kernels
            return seconds[all(isinstance(getattr(x, "kernel", x), Streaming) for x in picks)]

        return time

    monkeypatch.setattr(tuning.Execution, "seconds_for_stage", timer(step_seconds))
    monkeypatch.setattr(tuning.Execution, "seconds_for", timer(run_seconds))


def test_a_quicker_style_is_kept_and_saved(operands, device, monkeypatch, tmp_path):
    plan = ew.plan(CHAIN, *operands, device=device)
    assert kernels(plan) != {Streaming}
    clock_where(monkeypatch, (1.0, 0.01), (1.0, 0.5))
    plan.autotune(*operands)
    plan.save(tmp_path / "plan.json")
    for each in (plan, ew.Plan.load(tmp_path / "plan.json"), plan.on()):
        assert kernels(each) == {Streaming}
        assert_array_equal(each(*operands), np.linalg.multi_dot(operands))


def test_a_style_that_whole_runs_do_not_bear_out_is_dropped(operands, monkeypatch):
    plan = ew.plan(CHAIN, *operands)
    before = kernels(plan)
    clock_where(monkeypatch, (1.0, 0.01), (1.0, 0.995))
    plan.autotune(*operands)
    assert kernels(plan) == before


@pytest.mark.parametrize("options", [{}, {"memory_limit": "600 KiB"}, {"constants": [0, 1]}])
def test_a_tuned_plan_keeps_its_limit_and_repeats_its_bits(options, device, tmp_path):
    operands = list(np.random.default_rng(1).normal(size=(3, 300, 300)).astype("f4"))
    plan = ew.plan(CHAIN, *operands, device=device, **options)
    plan.autotune(*operands)
    plan.save(tmp_path / "plan.json")
    got = plan(*operands)
    np.testing.assert_allclose(got, np.linalg.multi_dot(np.array(operands, "f8")), atol=2e-3)
    assert len({x(*operands).tobytes() for x in (plan, ew.Plan.load(tmp_path / "plan.json"))}) == 1
    assert plan.cost.peak_bytes <= (600 << 10 if "memory_limit" in options else np.inf)


@pytest.mark.parametrize("dtype", ["f8", "O"])
@pytest.mark.parametrize("extent", [0, 3])
def test_plans_with_nothing_to_tune_are_left_alone(extent, dtype):
    x = np.ones((2, extent), dtype)
    plan = ew.plan("ij,kj", x, x)
    plan.autotune(x, x)
    assert plan(x, x).tolist() == [[extent] * 2] * 2
    with pytest.raises(ew.ShapeError, match="the plan is for 2 operands"):
        plan.autotune(x)
