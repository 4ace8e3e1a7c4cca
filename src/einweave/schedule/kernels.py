"""The two plainest families of kernel, as the nests of their levels."""

from typing import NamedTuple

from einweave.schedule.nest import Nest, trips


class Streaming(NamedTuple):
    """For thin steps. Each lane, or thread, keeps a small tile of rows by columns in registers."""

    lanes: Nest
    rows: Nest
    columns: Nest
    terms: Nest
    inner: Nest
    outer: Nest

    @property
    def tasks(self) -> int:
        return trips(self.inner + self.outer)

    @property
    def outputs(self) -> int:
        return trips(self.lanes + self.rows + self.columns) * self.tasks


class Tiled(NamedTuple):
    """For a GPU's fat steps. Each task is a matrix product of rows by columns."""

    rows: Nest
    columns: Nest
    terms: Nest
    inner: Nest
    outer: Nest

    @property
    def tasks(self) -> int:
        return trips(self.inner + self.outer)

    @property
    def outputs(self) -> int:
        return trips(self.rows + self.columns) * self.tasks
