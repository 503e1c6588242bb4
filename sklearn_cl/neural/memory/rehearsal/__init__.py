"""``rehearsal``: the moments of groups of old rows, from which fresh rows are drawn."""

from ._memory import Rehearsal, group_width

__all__ = ["Rehearsal", "group_width"]
