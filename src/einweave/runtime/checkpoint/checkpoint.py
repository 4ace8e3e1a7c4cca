"""Keeps the accumulators of a task's jobs in a file, so that the same task can resume.

A task may be many jobs: a contraction for each prime, say, and then a backward pass. Each is known
by digests of what it computes. One that the file lacks is new work if all that the file has were
asked for first. Otherwise the file is another task's.
"""

import math
import time
from collections.abc import Callable, Iterable

import numpy as np

from einweave._support.files import FilePath, as_path, is_stream, remove_drafts
from einweave._support.float_flags import INVALID, UNSEEN
from einweave._support.units import format_bytes
from einweave.errors import ArgumentError, EinweaveError, FileError
from einweave.planner.executable import Executable, build_executable, partial_bytes_of
from einweave.planner.options import stored_blocks
from einweave.planner.plan import ContractionPlan
from einweave.planner.specification import Numbering, Specification
from einweave.runtime.checkpoint import digests, records, values
from einweave.runtime.checkpoint.records import Record, StoredPlan
from einweave.runtime.chunks import Accumulator, Job
from einweave.search import SlicedTree, Tree, to_path
from einweave.search.paths import follow_path
from einweave.semiring import Array

INTERVAL_SECONDS = 3.0  # The most work that a crash should cost.
UNDER_WAY_SECONDS = 1.0  # of that, for the tasks that workers have begun and the accumulator lacks
WRITING_SHARE = 0.1  # A large file is written less often, so as to take no more of the time.


class Checkpoint:
    """An open file. It passes wherever a path does, which is how several plans share one."""

    def __init__(self, path: FilePath) -> None:
        self._path = as_path(path).absolute()  # The program may change its folder.
        if is_stream(self._path):
            raise FileError(
                f"{path} is a pipe, a device or a descriptor, and a checkpoint must be read back"
                " and replaced; name a plain file"
            )
        self._records: dict[tuple[str, str], Record] = {}
        self._unclaimed: set[tuple[str, str]] = set()
        self._seal: bytes | None = None  # of the file as it was last read or written
        self._has_planned = self._has_written = False
        self._due = self._latest = time.monotonic()
        self._catch_up()
        if not self._path.parent.is_dir():
            raise FileError(f"cannot write {path}; name a file in a folder that exists")

    def __fspath__(self) -> str:
        return str(self._path)

    def has_network(self, spec: Specification) -> bool:
        """Say whether some contraction of this network has begun, in any semiring."""
        network, _ = digests.of_contraction(spec, spec.dtypes.result)
        return any(record.network == network for record in self._records.values())

    def planned(self, spec: Specification) -> tuple[StoredPlan, SlicedTree] | None:
        """Give the plan with which this contraction began, which a search might not find again."""
        network, digest = digests.of_contraction(spec, spec.dtypes.result)
        is_first, self._has_planned = not self._has_planned, True
        for record in self._records.values():
            if record.contraction == digest:
                return record.planned, self._sliced(record.planned, spec, frozenset())
        if is_first and all(record.network != network for record in self._records.values()):
            self._check_is_new("another network")
        return None

    def admit(self, executable: Executable) -> Executable:
        """Give the executable to run: a job that has begun keeps its slices, chunks and kernels."""
        self._catch_up()
        spec, digest = executable.spec, digests.of_job(executable)
        record = next((x for x in self._records.values() if x.sweep == digest), None)
        if record is None:
            self._check_is_new("another network, semiring, dtype or task")
        elif record.span != executable.loops.span or record.order != _stored_plan_of(executable):
            stored, algorithms = record.order, spec.device.algorithms
            sliced = self._sliced(stored, spec, executable.sliced.constants)
            # It may have begun on another device, with other algorithms.
            tuning = {step: name for step, name in stored.tuning if name in algorithms}
            rest = executable.signature, executable.views, stored.limit_bytes, record.span
            executable = build_executable(spec, sliced, tuning, *rest)
        return executable

    def resume(self, plan: ContractionPlan, job: Job) -> Callable[[], None]:
        """Restore the job's accumulator. Give the function to call whenever that has moved on."""
        executable, inputs, _, accumulator, settings = job
        spec, arrays = plan.spec, [x for x in inputs if x is not None]
        arrays += [np.array(settings, object)] if settings else []
        key = digests.of_job(executable), values.digest_of(arrays)
        functions = digests.of_functions(spec)
        if record := self._records.get(key):
            if record.functions not in ("", functions):
                raise self._another_job("other functions in its semiring")
            self._restore(record, accumulator)
            self._unclaimed.discard(key)
            # A task may now need other jobs than it did in version 1, so those cannot rule it out.
            self._unclaimed -= {x for x in self._unclaimed if self._records[x].flags is None}
        else:
            self._check_is_new("other operands or samples")
            self._check_size(executable)
            known_by = *digests.of_contraction(spec, spec.dtypes.result), *key
            planned = _stored_plan(plan.sliced, plan.limit_bytes, str(spec.device))
            plans = planned, _stored_plan_of(executable)
            record = Record(*known_by, *plans, executable.loops.span, 0, [])
        is_on_disk = key in self._records or not self._records

        def moved_on() -> None:
            nonlocal is_on_disk
            now = time.monotonic()
            step, self._latest = now - self._latest, now
            # Of many short jobs, only some are written as they end.
            is_due = now + step >= self._due or (accumulator.is_complete and is_on_disk)
            if is_due or accumulator.is_complete:
                state = [values.to_bytes(array) for array in accumulator.state()]
                self._records[key] = record._replace(
                    joined=accumulator.joined,
                    state=state,
                    flags=accumulator.flags,
                    functions=functions,
                )
            if is_due:
                self._write(now)
                is_on_disk = True

        self._latest = time.monotonic()
        if not self._records:
            moved_on()  # This keeps the plan, and finds out at once if the file cannot be written.
        return moved_on

    def recall(
        self, name: str, inputs: Iterable[Array], restore: Callable[[list[Array]], None]
    ) -> bool:
        """Pass on the state of a search, which is no contraction, if it has been remembered."""
        self._catch_up()
        if record := self._records.get(key := (name, values.digest_of(inputs))):
            try:
                restore([np.frombuffer(x, "<i8").astype(np.int64) for x in record.state])
            except (ValueError, LookupError):
                raise records.damaged(self._path) from None
            self._unclaimed.discard(key)
        return bool(record)

    def remember(
        self, name: str, inputs: Iterable[Array], state: list[Array], is_last: bool
    ) -> None:
        """Keep a search's state, which is arrays of integers, and write the file if that is due."""
        if (key := (name, values.digest_of(inputs))) not in self._records:
            self._check_is_new("another network or task")
        stored, none = [x.astype("<i8").tobytes() for x in state], StoredPlan((), (), 0, 0, "cpu")
        self._records[key] = Record(name, name, *key, none, none, 1, 0, stored, 0)
        if (now := time.monotonic()) >= self._due or is_last:
            self._write(now)

    def _catch_up(self) -> None:
        """Read the file again if it has been made, replaced or deleted since the last call."""
        if (seal := records.read_seal(self._path)) != self._seal:
            own = {key: x for key, x in self._records.items() if key not in self._unclaimed}
            found = {(x.sweep, x.inputs): x for x in records.read_records(self._path)}
            self._records, self._unclaimed = found or own, found.keys() - own.keys()
            self._seal = seal

    def _write(self, began: float) -> None:
        if records.read_seal(self._path) not in (self._seal, None):
            raise FileError(
                f"something else wrote {self._path} during this run; give each run its own file"
            )
        if not self._has_written:
            remove_drafts(self._path)
        try:
            self._seal = records.write_records(self._path, list(self._records.values()))
        except FileError as error:
            if not self._path.exists():
                raise
            raise FileError(
                f"{error}; it still holds the last checkpoint, from which the same command goes on"
            ) from None
        self._has_written, self._latest = True, time.monotonic()
        seconds = (self._latest - began) / WRITING_SHARE
        self._due = began + max(INTERVAL_SECONDS - UNDER_WAY_SECONDS, seconds)

    def _restore(self, record: Record, accumulator: Accumulator) -> None:
        accumulator.joined = record.joined
        accumulator.flags = UNSEEN | INVALID if record.flags is None else record.flags
        if record.joined > accumulator.chunks:
            raise records.damaged(self._path)
        try:
            for array, stored in zip(accumulator.state(), record.state, strict=True):
                values.fill(array, stored)
        except (ValueError, TypeError, LookupError, ArithmeticError):
            raise records.damaged(self._path) from None

    def _sliced(
        self, stored: StoredPlan, spec: Specification, constants: frozenset[int]
    ) -> SlicedTree:
        network, labels = spec.network, list(spec.network.sizes)
        try:
            steps = follow_path(network, stored.path, _no_search)
            blocks = stored_blocks({labels[number]: n for number, n in stored.slices}, network)
        except (EinweaveError, ValueError, LookupError):
            raise records.damaged(self._path) from None
        return SlicedTree(Tree(network, steps), blocks, stored.largest_held, constants)

    def _check_is_new(self, difference: str) -> None:
        if self._unclaimed:
            raise self._another_job(difference)

    def _another_job(self, difference: str) -> FileError:
        return FileError(
            f"{self._path} is the checkpoint of another job, with {difference}; name another file,"
            " or delete this one"
        )

    def _check_size(self, executable: Executable) -> None:
        held_bytes = sum(len(array) for record in self._records.values() for array in record.state)
        own_bytes = executable.spec.result_bytes
        if executable.signature.backward:
            own_bytes = partial_bytes_of(executable.sliced, executable.signature)
        if held_bytes + own_bytes > records.LARGEST_BYTES:
            raise ArgumentError(
                f"the checkpoint would hold {format_bytes(held_bytes + own_bytes)} of results, and"
                f" takes up to {format_bytes(records.LARGEST_BYTES)}; contract in parts, with a"
                " file for each"
            )


def _no_search(network: object) -> list[tuple[int, int]]:
    raise ValueError("a checkpoint's path has only steps")


def _stored_plan(sliced: SlicedTree, limit_bytes: float, device: str) -> StoredPlan:
    slices = tuple(Numbering(sliced.tree.network).blocks(sliced.blocks).items())
    held, limit = (x if x == math.inf else int(x) for x in (sliced.largest_held, limit_bytes))
    return StoredPlan(tuple(to_path(sliced.tree)), slices, held, limit, device)  # type: ignore[arg-type]


def _stored_plan_of(executable: Executable) -> StoredPlan:
    order = _stored_plan(executable.sliced, executable.limit_bytes, str(executable.device))
    return order._replace(tuning=tuple(executable.tuning.items()))
