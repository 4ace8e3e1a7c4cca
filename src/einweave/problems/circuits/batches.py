"""Contracts a network for many strings of bits at once, as one ordinary contraction.

A subtree depends only on the bits of its own operands, so with k bits it has only 2^k values,
however many strings there are (Pan, Chen and Zhang, 2021). The bits of the subtree that gains most
by that are the *key*. Their labels stay open, and the strings are sorted into a bucket for each
value. Any other given bit is looked up, for each bucket and each row in it. Slices then share the
work on the key, and keep to a memory limit, a cluster and a checkpoint as they always do.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from einweave.backends import arrays
from einweave.backends.device import CPU
from einweave.network import Equation, Label, Network
from einweave.problems.circuits.bits import distinct_rows, rounded_up
from einweave.problems.circuits.given import GivenNetwork, bit_inputs
from einweave.problems.circuits.network import Labels
from einweave.problems.circuits.simulation import Loader, Simulation
from einweave.problems.orders import BATCH
from einweave.runtime.progress import MAX_SHORT_SECONDS
from einweave.search import Tree
from einweave.semiring import Array

MAX_KEYS = 8  # that are tried on each list of strings
MAX_BUCKETS_PER_STRING = 4
# A CPU is quickest on tensors of this size, if a page still fills its vectors and the work on the
# key, which each page repeats, stays a small share.
CPU_PAGE_ELEMENTS, MIN_PAGE_STRINGS, SHARED_SHARE = 1 << 22, 16, 1 / 8
MAX_PAGE_BYTES = 1 << 30  # of the looked-up operands and the result, in one run
PAGE_SHARE = 1 / 4  # of a memory limit, for the same. The run has half, and the rest is for copies.
MAX_PADDED_SECONDS = 2  # In a longer run, spare rows cost more than another plan would.


class _Key(NamedTuple):
    labels: Labels
    shared_seconds: float  # for the steps that depend on no other bits
    row_seconds: float  # for the rest, for each string

    def seconds(self, strings: int) -> float:
        return self.shared_seconds + strings * self.row_seconds


class Batches:
    """A network's amplitudes for up to about so many strings at a time."""

    def __init__(
        self, simulation: Simulation, network: GivenNetwork, strings: int, allowed: float = math.inf
    ) -> None:
        self._network = network
        self._loader = Loader([operand.tensor for operand in network.operands], simulation.dtype)
        terms = [operand.labels for operand in network.operands]
        self._given = [tuple(x for x in term if x in network.varying) for term in terms]
        self._rest = [tuple(x for x in term if x not in network.varying) for term in terms]
        self.single = Network(self._rest, network.output, {x: 2 for y in self._rest for x in y})
        tree, steps, self.effort = simulation.price(self.single, allowed, rows=strings)
        self._largest = tree.largest_intermediate
        self._keys = self._find_keys(tree, steps, strings, self._max_strings(simulation))
        self.seconds = min(key.seconds(max(strings, 1 << len(key.labels))) for key in self._keys)

    def run(self, simulation: Simulation, angles: Array, bits: Array) -> tuple[Array, int]:
        """Give a row of amplitudes for each row of bits, and the exponent that they all share."""
        network = self._network
        with simulation.solver.timing("run"):
            bits = network.completed(bits)
            inputs = np.concatenate([angles, bit_inputs(bits[0])])
            tables, exponent = self._loader.load_scaled(inputs, simulation.least, simulation.home)
        if not network.varying:
            values, power = self._run_single(simulation, tables)
            return values.reshape(1, -1).repeat(len(bits), axis=0), exponent + power
        firsts, positions = distinct_rows(bits[:, [network.columns[x] for x in network.varying]])
        values, power = self._run_pages(simulation, tables, bits[firsts])
        return values[positions], exponent + power

    def _run_pages(
        self, simulation: Simulation, tables: list[Array], bits: Array
    ) -> tuple[Array, int]:
        """Run distinct strings, some rows of every bucket at a time."""
        network, solver = self._network, simulation.solver

        def seconds(key: _Key) -> float:  # Every bucket is as long as the longest.
            longest = int(np.bincount(network.codes(bits, key.labels)).max())
            return key.seconds(longest << len(key.labels))

        key = min(self._keys, key=seconds)
        rows = _rows_within_buckets(buckets := network.codes(bits, key.labels))
        height = self._page_rows(simulation, key, int(rows.max()) + 1)
        found = np.empty((len(bits), 1 << len(network.output)), simulation.dtype)
        powers, pages = np.empty((len(bits), 1), np.int32), int(rows.max()) // height + 1
        for chosen in np.split(np.argsort(rows), np.bincount(rows // height).cumsum()[:-1]):
            bucket, row = buckets[chosen], rows[chosen] % height
            strings = np.zeros((1 << len(key.labels), height), int)  # Spare places repeat a string.
            strings[bucket, row] = np.arange(len(chosen))
            with solver.sharing(pages, holds_memory=True):
                page = self._page(simulation, tables, bits[chosen], key.labels, strings)
                values, powers[chosen] = solver.contract(*page, return_exponent=True)
            found[chosen] = _on_host(values).reshape(len(strings), -1, height)[bucket, :, row]
            del page, values
        np.ldexp(parts := found.view(found.real.dtype), powers - powers.max(), out=parts)
        return found, int(powers.max())

    def _run_single(self, simulation: Simulation, operands: list[Array]) -> tuple[Array, int]:
        """Ask for an exponent only if it may be needed, since on a GPU that reads every operand."""
        solver, equation = simulation.solver, Equation(self.single.inputs, self.single.output)
        if self.seconds < MAX_SHORT_SECONDS and not solver.exports_chunks:
            values = _on_host(solver.contract(equation, operands))
            if simulation.least < abs(values).max() < math.inf:
                return values, 0
        values, power = solver.contract(equation, operands, return_exponent=True)
        return _on_host(values), power

    def _page(
        self, simulation: Simulation, tables: list[Array], bits: Array, key: Labels, strings: Array
    ) -> tuple[Equation, list[Array]]:
        terms, operands, buckets = list[tuple[Label, ...]](), [], (2,) * len(key)
        with simulation.solver.timing("run"), arrays.working_on(simulation.home):
            for given, rest, table in zip(self._given, self._rest, tables, strict=True):
                if set(given) <= set(key):
                    terms.append((*given, *rest))
                    operands.append(table)
                    continue
                codes = arrays.moved(self._network.codes(bits, given)[strings], simulation.home)
                looked_up = table.reshape(1 << len(given), -1).T.take(codes, axis=1)
                terms.append((*rest, *key, BATCH))
                operands.append(looked_up.reshape(*table.shape[len(given) :], *buckets, -1))
        rows = [BATCH] * (not self._network.varying <= set(key))
        return Equation(tuple(terms), (*key, *self._network.output, *rows)), operands

    def _page_rows(self, simulation: Simulation, key: _Key, rows: int) -> int:
        strings = self._max_strings(simulation)
        if simulation.home == CPU and not simulation.solver.exports_chunks and key.row_seconds > 0:
            repaying = int(key.shared_seconds / key.row_seconds / SHARED_SHARE)
            cached = CPU_PAGE_ELEMENTS // (self._largest or 1)
            strings = min(strings, max(cached, MIN_PAGE_STRINGS, repaying))
        most = max(1, strings >> len(key.labels))
        even = math.ceil(rows / math.ceil(rows / most))
        return min(most, rounded_up(even)) if self.seconds < MAX_PADDED_SECONDS else even

    def _max_strings(self, simulation: Simulation) -> int:
        terms = [rest for given, rest in zip(self._given, self._rest, strict=True) if given]
        elements = sum(1 << len(term) for term in (*terms, self._network.output))
        room = min(MAX_PAGE_BYTES, PAGE_SHARE * simulation.limit_bytes)
        return max(1, int(room) // (elements * simulation.dtype.itemsize))

    def _find_keys(
        self, tree: Tree, steps: list[float], strings: int, max_strings: int
    ) -> list[_Key]:
        """Price each subtree's bits as the key, given the seconds of the steps for one string."""
        most = min(MAX_BUCKETS_PER_STRING * strings, max_strings).bit_length() - 1
        bits = [frozenset(given) for given in self._given]
        own, shared, constant = [0.0] * len(bits), [0.0] * len(bits), 0.0
        for step, seconds in zip(tree.steps, steps, strict=True):
            bits.append(frozenset[int]().union(*map(bits.__getitem__, step)))
            constant += seconds * (not bits[-1])
            seconds *= bool(bits[-1])
            own.append(seconds + sum(own[x] for x in step))
            shared.append(seconds * 2 ** min(most, len(bits[-1])) + sum(shared[x] for x in step))
        keys = {frozenset[int](): _Key((), constant, own[-1])} | {
            labels: _Key(tuple(sorted(labels)), constant + inside, own[-1] - once)
            for labels, once, inside in zip(bits, own, shared, strict=True)
            if 0 < len(labels) <= most
        }
        best = heapq.nsmallest(MAX_KEYS, keys.values(), key=lambda key: key.seconds(strings))
        return [keys[frozenset()], *best]


def _rows_within_buckets(codes: Array) -> Array:
    order, counts = np.argsort(codes, kind="stable"), np.bincount(codes)
    rows = np.empty_like(order)
    rows[order] = np.arange(len(codes)) - (counts.cumsum() - counts).repeat(counts)
    return rows


def _on_host(values: Array) -> Array:
    return np.asarray(arrays.moved(values, CPU))
