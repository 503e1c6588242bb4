"""From one task's rows to its stand-ins.

``draw_stand_ins`` in ``_task.py`` tells the story, and ``blur_rows`` that of a small call.
"""

from ._blurring import blur_rows
from ._columns import rounded, step_below, to_digits
from ._people import is_named, people_of
from ._task import Recipe, draw_stand_ins, quotas, validation_fifth
from ._teacher import can_afford_trees, sample_of

__all__ = [
    "Recipe",
    "blur_rows",
    "can_afford_trees",
    "draw_stand_ins",
    "is_named",
    "people_of",
    "quotas",
    "rounded",
    "sample_of",
    "step_below",
    "to_digits",
    "validation_fifth",
]
