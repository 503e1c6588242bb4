"""From a raw frame to typed cells: what each column is, and what its cells hold.

A typed cell is a float or a category's code. ``KnownColumns.read_to_learn`` goes through a table,
and ``read_column`` through one column. Stand-ins come in by ``Schema.learn``.
"""

from ._columns import ARRAY as ARRAY
from ._columns import CHOICE_CONSTRAINTS as CHOICE_CONSTRAINTS
from ._columns import FRAME as FRAME
from ._columns import MAX_COLUMNS as MAX_COLUMNS
from ._columns import SHARED as SHARED
from ._columns import SPARSE as SPARSE
from ._columns import TEXTS as TEXTS
from ._columns import Choices as Choices
from ._columns import ColumnList as ColumnList
from ._columns import KnownColumns as KnownColumns
from ._columns import Schema as Schema
from ._columns import check_width as check_width
from ._columns import described_choices as described_choices
from ._columns import holds_texts as holds_texts
from ._columns import read_choices as read_choices
from ._ids import DIGITS_OF_ID as DIGITS_OF_ID
from ._ids import VALUES_OF_ID as VALUES_OF_ID
from ._ids import ids_in as ids_in
from ._ids import looks_personal as looks_personal
from ._kinds import BOOLEAN as BOOLEAN
from ._kinds import CATEGORY as CATEGORY
from ._kinds import DATE as DATE
from ._kinds import EMPTY as EMPTY
from ._kinds import ID as ID
from ._kinds import IGNORED as IGNORED
from ._kinds import NUMBER as NUMBER
from ._kinds import TEXT as TEXT
from ._kinds import Column as Column
from ._kinds import Learning as Learning
from ._kinds import Reading as Reading
from ._kinds import Words as Words
from ._kinds import plain_numbers_of as plain_numbers_of
from ._kinds import read_column as read_column
from ._typed import LEAST_DATE_RANGE as LEAST_DATE_RANGE
from ._typed import RARE as RARE
from ._typed import Bag as Bag
from ._typed import TypedTable as TypedTable
from ._typed import in_name_order as in_name_order
from ._typed import lies_far_from as lies_far_from
from ._typed import ngram_hashes as ngram_hashes
from ._typed import ordinary_range as ordinary_range
from ._typed import positions_in as positions_in
from ._typed import stacked as stacked
