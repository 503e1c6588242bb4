"""The chosen numbers of stand-ins and of the default learner, and where each comes from.

"Compared" means on the validation rows that docs/benchmarks.md lists under "How the defaults were
chosen". Only ``TAIL``, ``TEXT_LENGTH`` and ``RECENT_DAYS`` are part of the stored format.
"""

from typing import Any, NamedTuple

# Making stand-ins

# Set by hand: the stand-ins for each row, and the share of the rows that is for validation.
STAND_INS_PER_ROW = 3
VALIDATION_SHARE = 0.2
# Lone values are cut into runs of this many rows. As two rows may share a value, a pool has at
# least one row fewer.
POOL_SIZE = 4
# Compared: n-grams that only two texts have are worth keeping.
SHARED_NGRAM = 2
# Budgets: the categories of a column, and the directions of a text, that the distance knows.
INDICATORS = 12
TOPICS = 48
# Compared: how much more an important column counts, and how much that varies between rounds.
IMPORTANCE_POWER = 0.35
JITTER = 0.3
# Compared: what the task model's fit, its residual, and its probability of a row's own class count
# in the distance, beside all columns.
FIT_LENGTH = 0.3
RESIDUAL_LENGTH = 0.45
EASE_LENGTH = 2.0
# Compared, for both accuracy and exposure. A pattern blends so many rows, from so many groups.
PATTERN_ROWS = 3
PATTERN_TEXTS = 2
PATTERN_GROUPS = 4
PATTERN_NOISE = 0.1
# Set by hand: rows whose logs of the noise differ by less than about this swap residuals freely.
NOISE_JITTER = 0.2
# A budget: how often a stand-in that equals a rare row is drawn again.
REDRAWS = 12

# Compared: the task's model is these trees, on top of a share of a ridge regression.
TASK_TREES = {
    "num_leaves": 12,
    "learning_rate": 0.15,
    "min_data_in_leaf": 9,
    "min_data_per_group": 10,
    "lambda_l2": 2,
    "max_bin": 127,
}
TASK_ROUNDS = 100
TASK_NOISE_TREES = TASK_TREES | {
    "objective": "gamma",
    "min_data_in_leaf": 20,
    "min_gain_to_split": 12,
}
TASK_ALPHA = 10.0
TASK_LINE_SHARE = 0.7
# Budgets: it has trees up to so many outputs, and inputs times outputs, or if rows are few,
# cells times outputs.
TASK_OUTPUTS = 8
TASK_TREES_BUDGET = 300
TASK_CELLS_BUDGET = 500_000
GAIN_ROUNDS = 20
# A budget: the rows from which it learns. Set by hand: those of each class that join them.
TASK_ROWS = 20_000
TASK_ROWS_OF_CLASS = 30
# Set by hand: how hard the factor on the logits is drawn towards 1, in units of log likelihood, and
# the validation rows at which half the factor on the residuals applies.
BIAS_PULL = 10.0
ROWS_FOR_BIAS = 50
# Set by hand: likewise for the power on the noise, in squared logs of it, and its limit.
CONTRAST_PULL = 10.0
MOST_CONTRAST = 2.5

# Inputs

# Set by hand: a date's weekday, hour, day of the month and day of the year count once its range
# spans this many days. Before that they would stand in for the date itself.
DAYS_FOR_PARTS = (10, 1.5, 150, 550)
# Set by hand: asinh softens a number beyond this many standard deviations.
TAIL = 5.0
# Set by hand: the length of a text's tf-idf vector, beside numbers of spread 1.
TEXT_LENGTH = 5.0
# Budgets. Numbers give their ranks too in a table of at most so many.
KNOTS = 33
NARROW_TABLE = 100
MAX_INDICATORS = 300
MAX_NGRAMS = 30_000

# The default learner

_TREES = {"learning_rate": 0.1, "lambda_l2": 2}
# Compared. They differ in depth, in how they split, and in how they take categories.
TREES: dict[str, dict[str, Any]] = {
    "deep trees": _TREES | {"num_leaves": 31, "feature_fraction_bynode": 0.5},
    "random trees": _TREES | {"num_leaves": 31, "extra_trees": True, "min_data_in_leaf": 10},
    "shallow trees": _TREES
    | {"num_leaves": 6, "feature_fraction": 0.4, "min_data_in_leaf": 60, "max_cat_to_onehot": 64},
}
# Compared: with more stand-ins, the random trees add nothing, and the net stays only if it takes
# this share off the validation loss.
MANY_STAND_INS = 12_000
GAIN_OF_NET = 0.005
# Set by hand: boosting ends after so many rounds, or once so many have gained less than this.
MOST_ROUNDS = 500
PATIENCE = 20
LEAST_GAIN = 1e-4
# Budgets: the trees of one candidate, and the inputs times outputs for which there are trees.
MOST_TREES = 1800
LEAST_ROUNDS = 100
TREES_BUDGET = 2000
# Compared: the factor on a regression's best number of rounds, for the fit on all stand-ins. More
# rounds would leave a classifier surer than it was when calibrated.
MORE_ROUNDS = 1.4
# Set by hand: the rounds grow with this power of the rows since the choice.
GROWTH_POWER = 0.25
# Compared: on many stand-ins, shallow trees that need more rounds take longer steps instead.
SHALLOW_ROUNDS = 160

ALPHAS = (1e4, 1e3, 100.0, 10.0, 1.0, 0.1, 0.01)
FIRST_ALPHA = 1.0
LINEAR_STEPS = 50
# Budgets: the rows that the smooth candidates learn from, and the entries times outputs up to
# which the linear one searches for its α.
SMOOTH_ROWS = 150_000
SEARCH_BUDGET = 5e7
# Budgets: those rows times the outputs, the stand-ins on which the candidates are weighed, and the
# stand-ins from which each tree learns once there are twice as many.
SMOOTH_SCORES = 200_000_000
ROWS_FOR_CHOICE = 200_000
ROWS_OF_TREE = 100_000


class NetPlan(NamedTuple):
    widths: tuple[int, ...]
    rate: float
    weight_decay: float
    epochs: int
    most_steps: int


# Compared: the layers, rates and weight decay. The steps are budgets.
TABLE_NET = NetPlan((192, 192), 0.015, 0.12, 120, 1500)
NET_OF_ONE_OUTPUT = NetPlan((96, 64), 0.02, 0.12, 120, 1200)
WIDE_NET = NetPlan((384,), 0.01, 0.2, 20, 1500)
TEXT_NET = NetPlan((128,), 0.02, 0.5, 7, 600)
# Compared: with fewer rows, the weight decay grows as their root falls, up to this limit.
ROWS_FOR_DECAY = 40_000
MOST_DECAY = 0.6
WIDE_INPUTS = 350
BATCH_SIZE = 256
LEAST_STEPS = 100
# Compared: a net of one output takes at most so many steps for each round that the first trees
# needed, or else the second number.
STEPS_PER_ROUND = 6
SHORT_NET = 300

# Compared: how hard the blend's weights are drawn together, in units of log likelihood, and what is
# added to that over the number of validation rows. Then the share below which a candidate is
# dropped, and how hard the offsets are drawn towards 0.
PULL = 10.0
PULL_OF_FEW_ROWS = 30_000.0
LEAST_SHARE = 0.08
OFFSET_PULL = 10.0
# A budget: the stand-ins on which the mean probabilities are matched to the classes' shares.
ROWS_FOR_RATES = 10_000
# Set by hand: with fewer validation stand-ins, nothing is chosen.
LEAST_VALIDATION = 30
# Set by hand: the rows grow by this factor between two choices. Equal tasks then give a choice at
# the 1st, 2nd, 4th and 8th, whichever are a little smaller.
GROWTH_BETWEEN_CHOICES = 1.8
# Set by hand: a day that is yet to come is like these many days before the last one learned.
RECENT_DAYS = (3, 10, 17, 24)

# Keeping stand-ins

# Set by hand. A call of fewer rows may wait for others, and put off the refit until the rows have
# grown by this share. A task of at least so many rows, or of that share of all, is never mixed
# with another. Rows wait through so many refits, and the last is a budget for those in memory.
SMALL_CALL = 256
GROWTH_BETWEEN_REFITS = 0.1
STANDS_ALONE = 100
REFITS_TO_WAIT = 2
MOST_WAITING = 4096
# Budgets: the fewest rows for which trees guide a thinning, and their rounds. Compared: the least
# that a row's error counts, over their root mean square.
LEAST_ROWS_FOR_HARDNESS = 1000
HARDNESS_ROUNDS = 40
LEAST_HARDNESS = 0.5
# Budgets: the fewest rows of a Dask collection that one worker makes stand-ins for, and the sample
# that settles the kinds of its columns.
ROWS_OF_PIECE = 50_000
ROWS_FOR_KINDS = 20_000
# A budget: the stand-ins from which rows that are too few to mix may borrow.
LENDERS = 10_000
# Set by hand: a class is absent from some rows if chance would put this many of its stand-ins
# there, and under this share of those are.
EXPECTED_STAND_INS = 15
ABSENT_SHARE = 0.05

# What a user's estimator gets

# Budgets: the n-grams of a frame's text column, and the indicators of one column of categories.
FRAME_NGRAMS = 2000
COLUMN_INDICATORS = 100

# Watching a model

# Budgets: the stand-ins that a row is compared with, and how many of the nearest count.
REFERENCE_ROWS = 20_000
NEIGHBOURS = 3
# A budget: the latest periods on which a forecast is tried, to see how far off it is.
TRIAL_FORECASTS = 2
# Compared on generated noise and on the business streams: the trees for the size of the noise. The
# least gain is about what chance gives, as each real row has several stand-ins.
NOISE_TREES = {
    "objective": "gamma",
    "num_leaves": 8,
    "learning_rate": 0.15,
    "min_gain_to_split": 15,
}
NOISE_ROUNDS = 60
NOISE_LEAF = 60
# Set by hand: the least and the most that one residual counts, over their mean size.
NOISE_SIZES = (0.02, 10.0)

# Budgets: the stand-ins from which another estimator's reasons start, the rows that it is asked
# about for each row explained, and the stand-ins that are explained for the importances.
BACKGROUND_ROWS = 32
EXPLAINING_STEPS = 1000
ROWS_FOR_IMPORTANCE = 600

# Compared on the dated business streams. A batch may differ this many times as much as any earlier
# task did, and a column by this share of what the liveliest one did. A column's size may move by a
# factor of the first number, of up to the second if some columns are lively, and of at most the
# third, by how far it has moved before.
DRIFT_FACTOR = 2.5
DRIFT_SHARE = 0.7
UNIT_FACTORS = (1.5, 3.0, 5.0)
# Budgets: the latest tasks that count in that, and the stand-ins of the smallest.
DRIFT_PERIODS = 24
DRIFT_ROWS = 300
