"""Times the ways to run a plan's costly steps, on the caller's own operands.

Each style is tried on all of those steps at once, and each step then takes the style in which it
was quickest. The choice stands only if whole runs bear it out.
"""

import contextlib
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping

from einweave.engine import arrays, memory, results
from einweave.engine.arrays import Form
from einweave.engine.binding import Arrays, Binding, bind, ports_for
from einweave.engine.contraction import Contraction
from einweave.engine.device import CPU, Device
from einweave.engine.execution import Execution
from einweave.engine.runner import Runner
from einweave.schedule.program import Tuning
from einweave.schedule.step import Geometry
from einweave.search.slicing import CALL_LEVEL
from einweave.semiring import Array

COSTLIEST_STEPS, LEAST_SHARE = 32, 0.01  # of the time of all the steps
REPEATS, ROUNDS, WARMING_ROUNDS = 3, 9, 2  # The first two rounds load kernels and make graphs.
# Of the time that it would replace. Less than this is noise.
STEP_GAIN, RUN_GAIN = 0.03, 0.02

Origins = tuple[Geometry, ...]  # one step, or those of a chain


def tuned(runner: Runner, operands: list[Array], home: Device) -> Contraction:
    """The runner's contraction, with a better tuning if one is found."""
    contraction = runner.job.contraction
    contraction.device.require()
    with arrays.working_on(home):
        signatures, order, coding = runner.inspect(operands, home)
        if contraction.is_empty:
            return contraction
        result = results.new_result(contraction, order, home)
        forms = tuple(Form(*signature) for signature in signatures)
        binding = runner.binding(Arrays(forms, arrays.forms([result], home)[0], coding, home))
        runner.forget_constants()  # Each trial makes its own, and both would break the limit.
        fresh_bytes = contraction.result_bytes * (home == binding.device == CPU)
        memory.require(binding.needs.peak_bytes + fresh_bytes, binding.device)
        trials = _Trials(contraction, binding, [result, *operands])
        tuning = trials.best_styles()
        is_better = tuning != dict(contraction.tuning) and trials.confirms(tuning)
    return contraction.tuned(tuning) if is_better else contraction


class _Trials:
    def __init__(self, contraction: Contraction, binding: Binding, slots: list[Array]) -> None:
        self._contraction, self._binding, self._slots = contraction, binding, slots

    def best_styles(self) -> Tuning:
        plain = self._step_seconds({})
        least = LEAST_SHARE * sum(plain.values())
        ranked = sorted((x for x in plain if plain[x] > least), key=plain.__getitem__, reverse=True)
        costly = [geometry for origins in ranked[:COSTLIEST_STEPS] for geometry in origins]
        styles = self._binding.device.styles if costly else ()
        timed = {style: self._step_seconds(dict.fromkeys(costly, style)) for style in styles}

        def quickest(geometry: Geometry) -> tuple[float, str]:
            return min((x.get((geometry,), math.inf), style) for style, x in timed.items())

        tuning: dict[Geometry, str] = {}
        for origins in ranked[:COSTLIEST_STEPS]:
            if sum(quickest(x)[0] for x in origins) < (1 - STEP_GAIN) * plain[origins]:
                tuning |= {geometry: quickest(geometry)[1] for geometry in origins}
        return tuning

    def confirms(self, tuning: Tuning) -> bool:
        """Whether its runs beat the present ones, when the two take turns."""
        if not (rival := self._bound(tuning)):
            return False
        rounds = [[self._run_seconds(x) for x in (self._binding, rival)] for _ in range(ROUNDS)]
        now, new = zip(*rounds[WARMING_ROUNDS:], strict=True)
        return all(x(new) < (1 - RUN_GAIN) * x(now) for x in (statistics.median, min))

    def _bound(self, tuning: Tuning) -> Binding | None:
        """None if it would break the limit, or need more than is free."""
        contraction, now = self._contraction.tuned(tuning), self._binding
        ports = ports_for(contraction, now.arrays)
        binding = bind(contraction, now.sliced, now.arrays, ports, now.limit_bytes)
        is_within = binding.needs.least_bytes <= max(now.limit_bytes, now.needs.least_bytes)
        is_free = memory.is_free(binding.needs.peak_bytes, binding.device)
        return binding if is_within and is_free else None

    def _started(self, binding: Binding) -> contextlib.closing[Execution]:
        return contextlib.closing(Execution(binding, self._slots, None, is_quiet=True))

    def _run_seconds(self, binding: Binding) -> float:
        """Of the first range of slices, which is the whole of a short run."""
        with self._started(binding) as execution:
            return execution.seconds_for(binding.loops.range_at(0))

    def _step_seconds(self, tuning: Tuning) -> Mapping[Origins, float]:
        seconds: defaultdict[Origins, float] = defaultdict(float)
        if not (binding := self._bound(tuning)):
            return {}
        with self._started(binding) as execution:
            execution.run(range(1))
            for index, stage in enumerate(binding.program.schedule.stages):
                if stage.origins and (not tuning or stage.origins[0] in tuning):
                    best = min(execution.seconds_for_stage(index) for _ in range(REPEATS))
                    seconds[stage.origins] += best * _rounds(binding, stage.when.level)
        return dict(seconds)


def _rounds(binding: Binding, level: int) -> int:
    """How often a call runs the stages of a level."""
    return math.prod(binding.sliced.counts[: max(0, level - CALL_LEVEL)]) * (level >= CALL_LEVEL)
