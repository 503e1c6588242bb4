"""The chosen numbers of the table and text features, and where each comes from.

"Compared" means on the validation rows that docs/benchmarks.md lists under "How the defaults
were chosen". A stored model's features are rebuilt from these numbers and its seed, so those
that shape the features are part of the stored format.
"""

from typing import NamedTuple


class Family(NamedTuple):
    """Features that are products of waves, where a wave is a cosine of some columns."""

    share: float
    n_waves: int
    n_columns: int | None
    """For each wave. None is all of them."""
    frequencies: tuple[float, float]
    """The range, in radians per standard deviation."""
    lift: float | None
    """With a lift, a wave is clipped into a soft step, or at a high frequency into bins."""


# The kinds and frequencies were compared. The shares were set by hand.
FAMILIES = (
    Family(1.0, 1, 1, (0.5, 3), 0.0),  # the shape of one column's effect
    Family(1.5, 2, 1, (0.5, 3), 0.0),  # as the leaves of a shallow tree
    Family(1.5, 4, 1, (0.3, 2), 0.3),  # of a deeper one; without the lift, most would be 0
    Family(1.0, 2, 1, (3, 30), 0.0),  # small cells
    Family(1.5, 3, 1, (2, 20), 0.0),
    Family(1.0, 1, 2, (0.5, 3), None),  # smooth in two columns
    Family(4.0, 1, None, (0.6, 2), None),  # smooth in all, as a Gaussian kernel
)
# Compared: the slope of a step. Steeper ones did no better.
STEP_SLOPE = 3.0
# Set by hand. Past this many inputs, interactions of random pairs give way to the other families.
NARROW_TABLE = 32
# Set by hand: the linear features of a category, and the most that all columns' may take.
CATEGORY_LINES = 16
MAX_SHARE_OF_LINES = 1 / 3
# Set by hand: linear features are kept for gaps and late columns.
SHARE_OF_SPARE_LINES = 1 / 32
# Set by hand. This share of the waves waits for late columns, and each enters this share of those.
VACANT_SHARE = 0.1
LATE_ODDS = 0.5
# Set by hand: the features of a table's text, beside other columns and alone.
TEXT_SHARE = 0.5
TEXT_SHARE_ALONE = 0.9
# asinh softens a number beyond this many standard deviations, in waves and in linear features.
WAVE_TAIL = 2.0
LINE_TAIL = 30.0
# Set by hand: a column's range is rounded outwards to this many standard deviations.
RANGE_STEP = 1 / 8
# Rules of thumb. So few values that were wild stay so, however many rows have them. And a small
# call's date is wild if it lies several times this many years from all before it.
MAX_SENTINELS = 3
MAX_LEAP = 4
# A budget: the words of a column that are known by their hashes.
MAX_KNOWN_WORDS = 2**16
# A rule of thumb: dates with a smaller standard deviation than this are taken for the clock.
CLOCK_YEARS = 1.0
# A budget: the bins for each month's level. A prime, so that no cycle repeats in them.
MONTH_BINS = 61
# Set by hand: a month or a week that has not been met is taken to be like this many last days.
RECENT_DAYS = 28

# Compared on Banking77 alone: the weight of words beside characters, and the hash buckets.
WORD_WEIGHT = 0.5
TEXT_BUCKETS = 2**14

# A net's inputs. An indicator has this value, which gives an even one a spread of 0.7.
INDICATOR = 1.4
# Budgets: the categories of a column that get an input each, and the inputs that the rest share.
MAX_LEVELS = 256
SHARED_LEVELS = 32
# Set by hand. In a first call of fewer rows, every category gets an input. In other calls of fewer
# than the second number, the last so many rare ones are noted, by so many bits of their hash.
TOO_FEW_TO_HIDE = 20
SMALL_CALL = 100
MAX_SIGHTINGS = 32
BITS_OF_SIGHTING = 10
# Set by hand: the inputs of a text column, and their length together.
TEXT_ENTRIES = 256
TEXT_LENGTH = 4.0
# Rules of thumb. Columns share a unit if their ranges lie within this ratio. Past this width,
# only those count that have this many values. Wider sparse rows always share one.
MAX_RATIO_IN_ONE_UNIT = 8.0
MAX_NARROW_COLUMNS = 48
VALUES_OF_BUSY_COLUMN = 12
MAX_SPARSE_COLUMNS = 256
