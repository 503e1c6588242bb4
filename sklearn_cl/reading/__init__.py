"""From a raw frame to typed cells: what each column is, and what its cells hold."""

from ._cells import Cells, read_cells
from ._columns import (
    CHOICE_CONSTRAINTS,
    MAX_COLUMNS,
    Choices,
    ColumnList,
    check_width,
    chosen_kinds,
    columns_by_name,
    described_choices,
    holds_texts,
    read_choices,
    warn_of_unknown,
)
from ._kinds import BOOLEAN, CATEGORY, DATE, EMPTY, IGNORED, NUMBER, TEXT, kind_of, values_of
from ._ngrams import ngram_hashes
from ._schema import ARRAY, FRAME, SPARSE, TEXTS, Column, Schema
from ._typed import RARE, Bag, TypedTable, in_name_order, positions_in, stacked

__all__ = [
    "ARRAY",
    "BOOLEAN",
    "CATEGORY",
    "CHOICE_CONSTRAINTS",
    "DATE",
    "EMPTY",
    "FRAME",
    "IGNORED",
    "MAX_COLUMNS",
    "NUMBER",
    "RARE",
    "SPARSE",
    "TEXT",
    "TEXTS",
    "Bag",
    "Cells",
    "Choices",
    "Column",
    "ColumnList",
    "Schema",
    "TypedTable",
    "check_width",
    "chosen_kinds",
    "columns_by_name",
    "described_choices",
    "holds_texts",
    "in_name_order",
    "kind_of",
    "ngram_hashes",
    "positions_in",
    "read_cells",
    "read_choices",
    "stacked",
    "values_of",
    "warn_of_unknown",
]
