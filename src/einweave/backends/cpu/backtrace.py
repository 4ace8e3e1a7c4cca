"""The CPU's kernel that traces optima back through a `Subtree`."""

from einweave.backends.cpu.codegen.emitter import I32, I64, Counter, Emitter, Int, Pointer, Value
from einweave.backends.cpu.codegen.loading import kernel_cache
from einweave.backends.cpu.codegen.vectors import Vectors
from einweave.backends.cpu.target import Target, target
from einweave.schedule.arena import start_of
from einweave.schedule.subtree import AXIS_WORDS, HEAD_WORDS, Subtree
from einweave.semiring import Array, ScalarOps

MAX_TERMS_PER_CALL = 1 << 28  # Compiled code does not see Ctrl-C.


def trace(
    subtree: Subtree, scalar_ops: ScalarOps, addresses: Array, offsets: Array, values: Array
) -> None:
    function, count = _kernel(target(), scalar_ops), offsets.shape[1]
    arguments = [*map(start_of, (subtree.words, addresses, offsets, values))]
    terms = sum([step.geometry.terms for step in subtree.steps]) if count > 1 else 1
    for first in range(0, count, at_once := MAX_TERMS_PER_CALL // terms or 1):
        function(*arguments, count, first, min(first + at_once, count))


@kernel_cache(64)
def _kernel(target: Target, scalar_ops: ScalarOps) -> Emitter:
    emitter = Emitter(target)
    vectors, builder = Vectors(emitter, scalar_ops), emitter.builder
    words, addresses, offsets = (emitter.pointer(x, I64) for x in emitter.arguments[:3])
    values, count, start, stop = emitter.arguments[3:]
    position = emitter.counter(2)  # of the next step's words
    with emitter.loop(0, words[0]):
        step = _Step(vectors, words + position.get(), addresses)
        position.set(position.get() + step.length)
        with emitter.loop(start, stop) as i:
            at, argmax = offsets[step.made * count + i], addresses[2 * step.made + 1]
            (row, *starts), number = step.locate(at), emitter.counter(0)
            with builder.if_else(argmax.compare("!=", 0)) as (looked_up, searched):
                with looked_up:
                    entry = (emitter.pointer(argmax, I32) + row).load(I32)
                    number.set(Int(builder, builder.zext(entry, I64)))
                with searched, builder.if_then(step.terms.compare(">", 1)):
                    step.search(step.element(step.made, at), starts, number)
            in_a, in_b = step.term(number.get(), starts)
            for tensor, own in (step.b, in_b), (step.a, in_a):  # b may be a.
                (offsets + (noted := tensor * count + i)).store(own.value)
                (emitter.pointer(values, vectors.scalar) + noted).store(step.element(tensor, own))
    return emitter


class _Step:
    """Writes the code that reads a `TracedStep`."""

    def __init__(self, vectors: Vectors, words: Pointer, addresses: Pointer) -> None:
        self._vectors, self._emitter, self._addresses = vectors, vectors.emitter, addresses
        self.made, self.a, self.b, self.terms, kept, summed = (words[i] for i in range(HEAD_WORDS))
        self._kept_words, self._summed_words = AXIS_WORDS * kept, AXIS_WORDS * summed
        self._summed = words + (HEAD_WORDS + self._kept_words)
        self.length = HEAD_WORDS + self._kept_words + self._summed_words

    def element(self, tensor: Int, at: Int) -> Value:
        scalar = self._vectors.scalar
        return (self._emitter.pointer(self._addresses[2 * tensor], scalar) + at).load(scalar)

    def locate(self, at: Int) -> list[Int]:
        """Give an output's number, and its first term's offsets in a and b."""
        rest, *found = (self._emitter.counter(x) for x in (at, 0, 0, 0))
        with self._emitter.loop(0, self._kept_words, AXIS_WORDS) as passed:
            axis = self._summed + (passed + AXIS_WORDS) * -1
            along = rest.get() // axis[3]
            rest.set(rest.get() % axis[3])
            found[0].set(found[0].get() * axis[0] + along)
            for side in 1, 2:
                found[side].set(found[side].get() + along * axis[side])
        return [each.get() for each in found]

    def term(self, number: Int, starts: list[Int]) -> list[Int]:
        rest, *moved = map(self._emitter.counter, (number, *starts))
        with self._emitter.loop(0, self._summed_words, AXIS_WORDS) as passed:
            axis = self._summed + passed
            for side, at in enumerate(moved, 1):
                at.set(at.get() + rest.get() % axis[0] * axis[side])
            rest.set(rest.get() // axis[0])
        return [at.get() for at in moved]

    def search(self, optimum: Value, starts: list[Int], number: Counter) -> None:
        """Set the number to that of the first term that equals the optimum, if one does."""
        emitter, vectors, builder = self._emitter, self._vectors, self._emitter.builder
        equals = builder.fcmp_ordered if vectors.is_float else builder.icmp_signed
        extent, a_stride, b_stride = (self._summed[i] for i in range(3))
        done = builder.append_basic_block()
        with emitter.loop(0, self.terms, extent) as first:
            in_a, in_b = self.term(first, starts)
            with emitter.loop(0, extent) as k:
                x = self.element(self.a, in_a + k * a_stride)
                y = self.element(self.b, in_b + k * b_stride)
                total = vectors.new_total()
                vectors.multiply_add(total, [vectors.splat(x)], [vectors.splat(y)])
                product = builder.extract_element(vectors.read(total)[0], I32(0))
                term = builder.select(self.a.compare("==", self.b), x, product)
                with builder.if_then(equals("==", term, optimum), likely=False):
                    number.set(first + k)
                    builder.branch(done)
        builder.branch(done)
        builder.position_at_end(done)
