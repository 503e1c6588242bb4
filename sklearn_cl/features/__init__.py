"""From typed cells to features. Import the transformers from ``sklearn_cl``.

``ColumnEncoder`` standardises the cells. ``table_features`` makes random features of the result,
and ``NetInputs`` the inputs of a net.
"""

from ._encoder import ProbeCounts as ProbeCounts
from ._net_inputs import NetInputs as NetInputs
from ._net_inputs import has_one_unit as has_one_unit
from ._net_inputs import has_wild_values as has_wild_values
from ._net_inputs import is_complete as is_complete
from ._net_inputs import plain_numbers as plain_numbers
from ._random_relu import RandomReLUFeatures as RandomReLUFeatures
from ._table import TableFeatures as TableFeatures
from ._table import as_rows as as_rows
from ._table import column_probes as column_probes
from ._table import count_admitted as count_admitted
from ._table import grow_features as grow_features
from ._table import merged_features as merged_features
from ._table import reads_tables as reads_tables
from ._table import rows_ahead as rows_ahead
from ._table import shrink_features as shrink_features
from ._table import table_state as table_state
from ._table import unfrozen as unfrozen
from ._table import warn_of_unknown_columns as warn_of_unknown_columns
from ._table import with_scales as with_scales
from ._table import without_owner as without_owner
from ._table_map import Layout as Layout
from ._text import TextFeatures as TextFeatures
