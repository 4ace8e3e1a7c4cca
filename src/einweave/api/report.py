"""What a plan costs, as numbers and as a table."""

from dataclasses import dataclass

from einweave._support.units import counted, format_bytes, format_count, format_seconds
from einweave.network import spell
from einweave.planner.plan import ContractionPlan
from einweave.search import SlicedTree, Tree

MAX_ROWS, MAX_LOOPS = 12, 6
WIDEST_EQUATION = 40


@dataclass(frozen=True)
class Cost:
    """What one run of a plan takes, as `Plan.cost` gives it.

    `multiply_adds` and `elements_moved`, read or written, are over all steps and slices.
    `largest_tensor` is the most elements that a step makes. `peak_bytes` is what is allocated on
    the device, beyond operands and a result that live there. `seconds` is predicted.

    >>> import einweave as ew
    >>> ew.plan("ij,jk->ik", (2, 3), (3, 4), dtype="float64").cost.multiply_adds
    24
    """

    multiply_adds: int
    largest_tensor: int
    elements_moved: int
    peak_bytes: int
    seconds: float

    def __str__(self) -> str:
        return (
            f"{format_count(self.multiply_adds)} multiply-adds,"
            f" largest tensor {format_count(self.largest_tensor)},"
            f" {format_count(self.elements_moved)} elements moved,"
            f" peak {format_bytes(self.peak_bytes)}, about {format_seconds(self.seconds)}"
        )


def cost_of(plan: ContractionPlan, peak_bytes: int, seconds: float) -> Cost:
    multiply_adds, made, moved, _ = zip(*plan.step_costs, strict=True)
    return Cost(sum(multiply_adds), max(made), sum(moved), peak_bytes, seconds)


def describe(plan: ContractionPlan, cost: Cost) -> str:
    """Write a summary, and the costliest steps in the order in which they run."""
    steps, spec = plan.step_costs, plan.spec
    shown = sorted(sorted(range(len(steps)), key=lambda i: -steps[i].seconds)[:MAX_ROWS])
    rows = [("step", "contraction", "multiply-adds", "result", "time")]
    for i in shown:
        counts = map(format_count, (steps[i].multiply_adds, steps[i].elements_made))
        time = format_seconds(steps[i].seconds)
        rows.append((str(i + 1), _equation(plan.sliced.tree, i), next(counts), next(counts), time))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        f"Plan: {counted(len(spec.operands), 'operand')} in {counted(len(steps), 'step')},"
        f" {spec.semiring} in {spec.dtypes.result} on {spec.device}",
        *_slices(plan.sliced),
        f"Cost: {cost}",
        *(
            "  ".join(
                f"{cell:{side}{n}}" for cell, side, n in zip(row, "><>>>", widths, strict=True)
            )
            for row in rows
        ),
    ]
    if hidden := len(steps) - len(shown):
        rest = sum(step.seconds for i, step in enumerate(steps) if i not in shown)
        lines.append(f"and {counted(hidden, 'cheaper step')}, {format_seconds(rest)} in all")
    return "\n".join(lines)


def _slices(sliced: SlicedTree) -> list[str]:
    loops = [
        f"{label!r} in {counted(count, 'block')} of {block:,}"
        for (label, block), count in zip(sliced.blocks.items(), sliced.counts, strict=True)
    ]
    if len(loops) > MAX_LOOPS:
        loops[MAX_LOOPS - 1 :] = [f"and {len(loops) - MAX_LOOPS + 1} more labels"]
    return [f"Slices: {format_count(sliced.slices)}, with {', '.join(loops)}"] if loops else []


def _equation(tree: Tree, index: int) -> str:
    is_last = index == len(tree.steps) - 1
    inputs = [tree.labels[tensor] for tensor in tree.steps[index]]
    output = tree.network.output if is_last else tree.labels[len(tree.network.inputs) + index]
    equation = f"{','.join(map(spell, inputs))}->{spell(output)}"
    if len(equation) <= WIDEST_EQUATION and equation.isprintable():
        return equation
    return f"rank {' with '.join(str(len(term)) for term in inputs)} -> rank {len(output)}"
