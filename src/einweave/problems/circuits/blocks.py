"""Orders gates so that few wires are live at once, and multiplies them into blocks for a sweep.

A wire enters the state at its first gate. Unless it is observed, it may leave after its last: by
being sampled, or in a density matrix by being traced out. So a shallow line needs few at a time.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from einweave.problems.circuits.gates import Gate, Wires, product
from einweave.problems.circuits.network import Operand, contracted
from einweave.problems.circuits.replay import Entries

BLOCK_WIRES = 4  # A step on so many takes little longer than reading and writing the state.
MAX_CANDIDATES = 128  # for the wire to finish next
MAX_MASK_BITS = 4096  # Further wires share these, and then tend to be taken in their own order.
MAX_DOUBLED_WIRES = 2  # A wider unitary acts on each side of a density matrix in turn.

Run = list[Gate]  # a gate, and gates on one of its wires that come just before or after
Products = dict[tuple[Gate, ...], Gate]  # Light cones overlap, and share their blocks.


def idle(wire: int) -> Gate:
    return Gate((wire,), Entries(np.eye(2, dtype=complex)))


def wires_of(gates: Iterable[Gate]) -> set[int]:
    return {wire for gate in gates for wire in gate.outputs + gate.inputs}


def in_runs(gates: Iterable[Gate]) -> list[Run]:
    """Join each unitary on one wire to the next other gate there, or else to the last."""
    runs: list[Run] = []
    waiting: dict[Wires, Run] = {}
    last: dict[Wires, Run] = {}
    for gate in gates:
        if len(gate.outputs) <= 1 and gate.is_square:
            waiting.setdefault(gate.outputs, []).append(gate)
        else:
            runs.append([*(x for wire in gate.inputs for x in waiting.pop((wire,), ())), gate])
            last.update({(wire,): runs[-1] for wire in gate.outputs})
    for wires, run in waiting.items():
        if wires in last:
            last[wires] += run
        else:
            runs.append(run)
    return runs


def in_narrow_order(runs: Sequence[Run]) -> list[Run]:
    """Finish one wire after another, each time that whose past brings in the fewest new ones."""
    last: dict[int, int] = {}
    earlier, pasts, ends = list[list[int]](), list[int](), dict[int, int]()
    for position, run in enumerate(runs):
        wires = wires_of(run)
        earlier.append(sorted({last[wire] for wire in wires if wire in last}))
        inputs = {wire for gate in run for wire in gate.inputs}
        pasts.append(sum(1 << wire % MAX_MASK_BITS for wire in inputs if wire not in last))
        for before in earlier[-1]:
            pasts[-1] |= pasts[before]
        last |= dict.fromkeys(wires, position)
        ends |= dict.fromkeys(inputs or [~position], position)
    waiting = dict.fromkeys(ends[wire] for wire in sorted(ends))
    done: dict[int, None] = {}
    begun = 0
    while waiting:
        candidates = itertools.islice(waiting, MAX_CANDIDATES)
        stack = [min(candidates, key=lambda x: (pasts[x] & ~begun).bit_count())]
        begun |= pasts[stack[0]]
        while stack:
            if (before := next((x for x in earlier[stack[-1]] if x not in done), -1)) < 0:
                waiting.pop(stack[-1], None)
                done[stack.pop()] = None
            else:
                stack.append(before)
    return [runs[position] for position in done]


def finishing(groups: Sequence[Sequence[Gate]], observed: Collection[int] = ()) -> list[Wires]:
    """List for each group of gates the wires that no later one uses, and that are not observed."""
    seen, found = set(observed), []
    for group in reversed(groups):
        found.append(tuple(sorted(wires_of(group) - seen)))
        seen.update(found[-1])
    return found[::-1]


def live_counts(groups: Sequence[Sequence[Gate]], ending: Sequence[Wires]) -> Iterator[int]:
    """Count the wires in the state at each group, but for those that it both makes and ends."""
    live: set[int] = set()
    for group, ended in zip(groups, ending, strict=True):
        live |= {x for gate in group for x in gate.inputs} | (wires_of(group) - set(ended))
        yield len(live)
        live -= set(ended)


def in_groups(runs: Iterable[Run]) -> list[list[Run]]:
    """Group consecutive runs that have few wires in all."""
    groups: list[list[Run]] = []
    wires: set[int] = set()
    for run in runs:
        own = wires_of(run)
        if not groups or len(wires | own) > max(BLOCK_WIRES, len(wires)):
            groups.append([])
            wires = set()
        groups[-1].append(run)
        wires |= own
    return groups


def block_of(group: Sequence[Run], known: Products) -> Gate:
    def multiplied(gates: Sequence[Gate]) -> Gate:
        if len(gates) > 1 and tuple(gates) not in known:
            known[tuple(gates)] = product(gates)
        return known[tuple(gates)] if len(gates) > 1 else gates[0]

    return multiplied([multiplied(run) for run in group])


def doubled(gate: Gate, traced: Collection[int]) -> list[Gate]:
    """Make a gate act on a density matrix, and trace out some of its outputs.

    Wire w of the state becomes wire 2w of the rows, and wire 2w + 1 of the columns.
    """
    # A product's outputs need not be in the order of its inputs.
    if set(gate.outputs) == set(gate.inputs) and len(gate.outputs) > MAX_DOUBLED_WIRES:
        sides = [
            Gate(_on_side(gate.outputs, side), matrix, _on_side(gate.inputs, side))
            for side, matrix in enumerate([gate.matrix, gate.matrix.conj()])
        ]
        return sides + [x for wire in traced for x in doubled(idle(wire), [wire])]
    outputs = tuple([2 * x + side for x in gate.outputs if x not in traced for side in (0, 1)])
    inputs = tuple([2 * wire + side for wire in gate.inputs for side in (0, 1)])

    def labels(side: int) -> tuple[int, ...]:  # Those of inputs are negative.
        own = [2 * wire + side * (wire not in traced) for wire in gate.outputs]
        return (*own, *(~(2 * wire + side) for wire in gate.inputs))

    kept = (*outputs, *(~wire for wire in inputs))
    rows, columns = Operand(labels(0), gate.tensor), Operand(labels(1), gate.tensor.conj())
    both = contracted([rows, columns], kept)
    axes = [*map(both.labels.index, kept)]
    matrix = both.tensor.viewed(lambda x: x.transpose(axes).reshape(1 << len(outputs), -1))
    return [Gate(outputs, matrix, inputs)]


def _on_side(wires: Wires, side: int) -> Wires:
    return tuple([2 * wire + side for wire in wires])
