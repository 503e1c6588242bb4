"""Making the stand-ins of a Dask collection on its workers, a few partitions at a time."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

from .._core.rows import RemoteRows, spaced
from .._core.tables import as_table
from .._typing import Array, Table
from ..reading import ID, Choices, Schema
from . import _tuned
from ._rows import Batch, Fingerprint, Labelling, read_rows
from .keeping import IdSums, Recipe, Summing, batch_for
from .learning import Model
from .monitoring import TaskRecord


class Summary(NamedTuple):
    """All that comes back from the workers."""

    schema: Schema
    batches: tuple[Batch, ...]
    sums: IdSums
    record: TaskRecord
    fingerprint: Fingerprint

    def joined(self, other: "Summary") -> "Summary":
        return Summary(
            self.schema.joined(other.schema),
            self.batches + other.batches,
            self.sums.joined(other.sums),
            self.record.joined(other.record),
            self.fingerprint.joined(other.fingerprint),
        )


def summarised(
    X: RemoteRows,
    rows: Array,
    labelling: Labelling,
    schema: Schema,
    choices: Choices,
    model: Model | None,
    summing: Summing,
    recipe: Recipe,
    n_earlier_rows: int,
) -> Summary:
    """Small partitions go together, as few rows hide each other poorly."""
    pieces = X.pieces(rows, _tuned.ROWS_OF_PIECE)
    if len(pieces) > 1:  # all must read a column alike, so a sample of all settles its kind
        sample = rows[spaced(len(rows), _tuned.ROWS_FOR_KINDS)]
        (schema,) = X.on_workers([(partial(_with_kinds, schema, choices), sample)])
        recipe = recipe._replace(n_threads=1)
    make = partial(batch_for, recipe=recipe, n_all_rows=n_earlier_rows + len(rows))
    jobs = (
        (
            partial(_summary, labelling.take(piece), schema, choices, model, summing, make),
            rows[piece],
        )
        for piece in pieces
    )
    return reduce(Summary.joined, X.on_workers(jobs))


def _with_kinds(schema: Schema, choices: Choices, X: Table) -> Schema:
    return schema.learning(as_table(X), choices)[0]


def _summary(
    labelling: Labelling,
    schema: Schema,
    choices: Choices,
    model: Model | None,
    summing: Summing,
    make: Callable[..., Batch],
    X: Table,
) -> Summary:
    schema, rows = read_rows(as_table(X), labelling, schema, choices)
    learned, as_asked, sums = summing(rows, schema.names_of(ID))
    record = TaskRecord.of(model, learned, as_asked)
    return Summary(schema, (make(learned),), sums, record, Fingerprint.of(rows))
