"""The one loop that rewrites steps and chooses their kernels, on families made up for it."""

import pytest

from einweave.schedule.decompositions import Decomposition
from einweave.schedule.selection import Config, Family, Swap, algorithms_of, choose_kernels
from einweave.schedule.split import Split
from tests.lowering import arithmetic_of, steps_of
from tests.reference import Case

PRODUCT = arithmetic_of(Case("sum-product", "f4"))
ANY = Family(lambda *_: "any", {"plain": lambda *_: "forced"})


def chosen(families, algorithm=None, arithmetic=PRODUCT):
    (step,) = steps_of("ij,jk->ik", {"i": 3, "j": 8, "k": 5})
    tuning = {step.geometry: algorithm} if algorithm else {}
    parts = list(choose_kernels([step], families, Config(arithmetic), tuning))
    assert {part.step.origins for part in parts} == {(step.geometry,)}
    return parts


@pytest.mark.parametrize(
    ("algorithm", "kernel"), [(None, "short"), ("plain", "forced"), ("never", "short")]
)
def test_the_first_answer_wins_and_a_forced_algorithm_is_asked_first(algorithm, kernel):
    families = [
        Family(lambda *_: None, {"never": lambda *_: None}),
        Family(lambda geometry, _: "short" if geometry.terms == 8 else None),
        ANY,
    ]
    assert algorithms_of(families) == ("never", "plain")
    assert [part.kernel for part in chosen(families, algorithm)] == [kernel]


def test_rewritten_steps_are_asked_about_again_and_only_the_product_is_forced():
    def rewrite(geometry, _):
        if geometry.b_elements > geometry.a_elements:
            return Swap()
        return Split(4) if geometry.terms > 4 else None

    product, join = chosen([Family(algorithms={"plain": rewrite}), ANY], "plain")
    assert (product.kernel, product.step.geometry.terms) == ("forced", 4)
    assert (join.kernel, join.step.geometry.terms) == ("any", 2)
    assert (product.step.geometry.a_elements, product.step.c) == (40, join.step.a)


def test_each_part_of_a_decomposition_is_chosen_for_in_its_own_arithmetic():
    whole = arithmetic_of(Case("log-sum-exp", "f4"))

    def choose(_, config):
        return Decomposition("repair") if config.arithmetic == whole else config.arithmetic

    *parts, last = chosen([Family(choose)], arithmetic=whole)
    assert (last.kernel, last.arithmetic) == ("repair", whole)
    assert all(part.kernel == part.arithmetic != whole for part in parts)
    assert [x.step.geometry.multiply_adds for x in parts if x.arithmetic == PRODUCT] == [3 * 8 * 5]
