"""From one task's rows to its stand-ins.

``_task.py`` tells the story, and ``_blurring.py`` that of a small call.
"""

from ._blurring import blurred_copies
from ._columns import rounded, step_below, to_digits
from ._people import is_named, people_of
from ._task import drawn_stand_ins, quotas, validation_fifth
from ._teacher import has_trees, sample_of

__all__ = [
    "blurred_copies",
    "drawn_stand_ins",
    "has_trees",
    "is_named",
    "people_of",
    "quotas",
    "rounded",
    "sample_of",
    "step_below",
    "to_digits",
    "validation_fifth",
]
