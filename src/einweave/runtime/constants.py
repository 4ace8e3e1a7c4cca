"""Keeps what a plan makes of its constant operands, for as long as their values stay the same."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from einweave._support.arrays import pieces
from einweave.backends.cuda import capture, checksum
from einweave.backends.device import CPU
from einweave.planner.executable import Executable
from einweave.runtime.execution import Kept
from einweave.search.slicing import CONSTANT_LEVEL
from einweave.semiring import Array


class Constants(NamedTuple):
    executable: Executable
    digest: object
    held: Sequence[Array]  # While their objects live, no other has an address in the digest.
    kept: Kept

    @staticmethod
    def of(
        executable: Executable, digest: object, operands: Sequence[Array], kept: Kept
    ) -> "Constants":
        constants = (operands[position] for position in executable.kept_operands)
        held = [x.copy() for x in constants if x.dtype.hasobject]
        return Constants(executable, digest, held, kept)


def digest_of(executable: Executable, operands: Sequence[Array]) -> object:
    """Digest the operands that kept tensors are made of. Give None if none are to be kept."""
    constants = [operands[position] for position in executable.kept_operands]
    objects = (each for x in constants if x.dtype.hasobject for each in x.flat)
    if not constants or not all(isinstance(x, Hashable) for x in objects):  # They may be mutable.
        return None
    if executable.signature.source_device != CPU:
        may_wait = _repays_waiting(executable, constants)
        is_replayed = capture.is_capturing(executable.signature.source_device.current_stream())
        return checksum.of(constants) if may_wait and not is_replayed else None
    digest = xxhash.xxh3_128()
    for array in constants:
        if array.size <= executable.scanned_piece:
            digest.update(array.tobytes("A"))
        else:
            for part in pieces(array, executable.scanned_piece):
                is_bare = part.flags.c_contiguous and not part.dtype.hasobject
                digest.update(part.view(np.uint8).data if is_bare else part.tobytes())
    return digest.digest()


def _repays_waiting(executable: Executable, constants: Sequence[Array]) -> bool:
    """Whether making the kept tensors again would take a GPU longer than a checksum does."""
    rates = executable.device.rates(executable.signature.encoding.arithmetic)
    work = sum(x.work for x in executable.program.schedule.stages if x.when.level == CONSTANT_LEVEL)
    reading_seconds = sum(x.size for x in constants) / rates.elements_per_second
    checking_seconds = checksum.overhead_seconds(len(constants)) + reading_seconds
    return bool(work / rates.multiply_adds_per_second > checking_seconds)
