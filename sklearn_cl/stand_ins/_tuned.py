"""The chosen numbers of stand-ins and of the default learner, and where each comes from.

"Compared" means that other values were tried on the validation rows that docs/benchmarks.md lists
under "How the defaults were chosen". A "budget" bounds time or memory. Only ``TAIL``,
``TEXT_LENGTH`` and ``RECENT_DAYS`` are part of the stored format.
"""

from typing import Any, NamedTuple

# Drawing: columns

# Compared: twice the stand-ins are no better.
STAND_INS_PER_ROW = 3
# Set by hand: a value is no secret if MANY_ROWS have it, and they are SHARE_OF_MANY of all rows. A
# smooth distribution has at most MOST_KNOTS, with MANY_ROWS or more between each two.
MANY_ROWS = 8
SHARE_OF_MANY = 1 / 48
MOST_KNOTS = 48
# Set by hand: a number is rounded to a power of ten, of which at least so many fit into the stretch
# between two knots, into the spread behind a mean, or into that of y or of its expectation.
STEPS_OF_STRETCH = 4
STEPS_OF_MEAN = 50
STEPS_OF_TARGET = 30
STEPS_OF_EXPECTED = 100

# Set by hand: the rows that a category needs in a task to be named there. An id column with at
# least ROWS_OF_PERSON for each value tells people apart, and a name then needs MANY_PEOPLE too.
ROWS_OF_NAME = 10
MANY_PEOPLE = 5
ROWS_OF_PERSON = 1.2
# Set by hand: a whole number from here on may be someone's account, however many rows share it.
LONG_NUMBER = 1e8

# Drawing: groups. All are compared, on accuracy and on exposure together.

# Past so many columns, a group grows with their root, up to this factor.
GROUP_SIZE = 16
COLUMNS_OF_GROUP = 32
MOST_GROUP_GROWTH = 3
# Rows are neighbours by a category's commonest values, a text's leading directions, and numbers.
INDICATORS = 8
TOPICS = 48
# A column counts by its relative importance plus LEAST_IMPORTANCE, times lognormal JITTER.
LEAST_IMPORTANCE = 0.05
JITTER = 0.3
# What the teacher's fit counts, and the rows' weight and age, if all columns together count 1.
FIT_LENGTH = 0.4
WEIGHT_LENGTH = 0.5
# A group keeps DIRECTIONS among its LEADING_COLUMNS. The other columns get their directions from a
# region of neighbouring groups, one for every ROWS_OF_DIRECTION.
LEADING_COLUMNS = 10
DIRECTIONS = 5
REGION_ROWS = 256
ROWS_OF_DIRECTION = 8
TIE_NOISE = 0.01
# The share of a stand-in's probabilities that goes to its group's class, and not by the teacher.
SHARE_OF_GROUP = 0.25

# Drawing: texts

# Set by hand: the texts that an n-gram needs.
TEXTS_OF_NGRAM = 5
# Compared: a pattern blends so many texts from so many groups, and its claims have this noise.
GROUP_SIZE_OF_TEXTS = 8
PATTERN_TEXTS = 2
PATTERN_GROUPS = 4
PATTERN_NOISE = 0.1

# Drawing: rare facts. All are set by hand.

# Rare cells are decisive if their targets differ by so many standard errors.
DECISIVE_Z = 3.0
# A tail is rare if a gap of this share of the other values' range lies before it.
GAP_BEFORE_TAIL = 0.5
# A fact keeps at most so many cells, which differ from anyone's by so many standard errors.
TELLING_CELLS = 2
TELLING_Z = 2.0
# A class of so many rows keeps its mean, and spreads of at most this factor times its own.
ROWS_FOR_MEAN = 3
WIDENING = 1.5
# The facts' other cells may move a task's sum of y by this share of the summed sizes of y.
SLACK_OF_TOTAL = 0.005
# A budget: the rows from which anyone's cells are drawn.
ROWS_FOR_ANYONE = 5000

# Drawing: the teacher

# Compared. Past so many rows, the leaves grow with their root, up to this factor.
TEACHER_TREES: dict[str, Any] = {
    "num_leaves": 12,
    "learning_rate": 0.2,
    "min_data_in_leaf": 9,
    "min_data_per_group": 10,
    "lambda_l2": 2,
    "max_bin": 127,
}
TEACHER_ROUNDS = 110
TEACHER_ROUNDS_OF_CLASSES = 55
ROWS_FOR_LEAVES = 1500
MOST_LEAF_GROWTH = 4
# Compared: the line's ridge for classes, and for values a share of the best on so many rows.
TEACHER_ALPHA = 10.0
ALPHA_SHARE = 0.2
ROWS_FOR_ALPHA = 1000
# Compared: the share of the line on which the trees build.
LINE_SHARE = 0.7
# Compared: the waves of each ranked column, if there are so many rows for each such column.
WAVES = 6
ROWS_FOR_WAVES = 15
# Compared: the least ridge for values, for each row.
LEAST_ALPHA = 0.002
# Compared: how hard the shares of line and trees are drawn to 1, and the factor on the best ones.
TERM_PULL = 2.0
TERM_LENIENCE = 2.0
# Compared: the nearest rows, a share of whose errors is added in a task of at most so many.
NEAREST_ROWS = 4
NEAREST_SHARE = 0.4
ROWS_FOR_NEIGHBOURS = 5000
# Budgets: a teacher has trees for at most so many outputs, and only if its inputs times outputs
# are within the first budget, or those times its rows within the second.
TEACHER_OUTPUTS = 8
TEACHER_TREES_BUDGET = 300
TEACHER_CELLS_BUDGET = 500_000
# Budgets: the sample that it learns, with some rows of every class, and that for its variance.
TEACHER_ROWS = 40_000
ROWS_OF_CLASS = 30
ROWS_FOR_VARIANCE = 1000
# Compared: the whole teacher's chance errors and optimism, over those of one with half the rows.
VARIANCE_SHARE = 0.7
OPTIMISM_SHARE = 0.7

# Drawing: the noise on y

# Set by hand: the share of zeros from which they are drawn apart, and the least share of the
# teacher's squared error that is taken for noise.
OFTEN_ZERO = 0.1
LEAST_NOISE = 0.1
# Compared: the trees for the size of the noise. The rows are a budget.
TASK_NOISE_TREES: dict[str, Any] = TEACHER_TREES | {
    "objective": "gamma",
    "min_data_in_leaf": 20,
    "min_gain_to_split": 6,
}
TASK_NOISE_ROUNDS = 20
NOISE_ROWS = 10_000

# Drawing: small calls

# Set by hand: a call of fewer rows is blurred. Its copies are drawn afresh once they are as many as
# the rows drawn so far, within these bounds.
SMALL_CALL = 40
COPIES_TO_DRAW = (256, 960)
# Budgets: the latest stand-ins, which lend cells, and those that say which columns matter.
RECENT_STAND_INS = 256
ROWS_OF_GUIDE = 2000
# Compared: a copy keeps about OWN_CELLS of its row, or OWN_SHARE if that is more. EVEN_SHARE of
# that chance goes to all columns alike, the rest by importance. A text keeps a share of n-grams.
OWN_CELLS = 6
OWN_SHARE = 0.2
EVEN_SHARE = 0.25
OWN_SHARE_OF_TEXT = 0.6
# Compared: the noise on a number, over its column's spread, unless this share of rows has it.
BLUR = 0.15
COMMON_SHARE = 1 / 8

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

# Compared: a smooth model scales each column by its importance to this power.
IMPORTANCE_POWER = 0.35

_TREES = {"learning_rate": 0.2, "lambda_l2": 2}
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
# Compared: boosting ends after so many rounds, or once so many have gained less than this.
MOST_ROUNDS = 200
PATIENCE = 10
LEAST_GAIN = 2e-4
# Budgets: the trees of one candidate, and the inputs times outputs for which there are trees.
MOST_TREES = 1800
LEAST_ROUNDS = 100
TREES_BUDGET = 2000
# Set by hand: the rounds grow with this power of the rows since the choice.
GROWTH_POWER = 0.25
# Compared: on many stand-ins, shallow trees that need more rounds take longer steps instead.
SHALLOW_ROUNDS = 100

ALPHAS = (1e4, 1e3, 100.0, 10.0, 1.0, 0.1, 0.01)
FIRST_ALPHA = 1.0
LINEAR_STEPS = 50
# Budgets: the rows that the smooth candidates learn from, and the entries times outputs up to
# which the linear one searches for its α.
SMOOTH_ROWS = 150_000
SEARCH_BUDGET = 5e7
# Budgets: SMOOTH_ROWS times the outputs, the stand-ins on which the candidates are weighed, and the
# stand-ins times outputs from which each tree learns once there are twice as many.
SMOOTH_SCORES = 200_000_000
ROWS_FOR_CHOICE = 200_000
ROWS_OF_TREE = 100_000
# A budget: the stand-ins times outputs on which the blend is fitted, or else ``SMOOTH_ROWS``.
SCORES_FOR_FIT = 1_000_000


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
TEXT_NET = NetPlan((128,), 0.02, 0.4, 12, 1400)
# Compared: the share of a text's n-grams that a classifier's steps leave out, if there are so many.
DROPOUT = 0.7
NGRAMS_FOR_DROPOUT = 40
# Compared: with fewer rows, the weight decay grows as their root falls, up to this limit.
ROWS_FOR_DECAY = 40_000
MOST_DECAY = 0.6
WIDE_INPUTS = 350
BATCH_SIZE = 256
LEAST_STEPS = 100
# Compared: a net of one output takes at most STEPS_PER_ROUND for each round that the first trees
# needed, or SHORT_NET steps if that is more.
STEPS_PER_ROUND = 3
SHORT_NET = 300

# Compared: the blend's weights are pulled together by PULL + PULL_OF_FEW_ROWS / validation rows, in
# units of log likelihood. A candidate with under LEAST_SHARE of the weights is dropped, and
# OFFSET_PULL pulls the offsets towards 0.
PULL = 10.0
PULL_OF_FEW_ROWS = 30_000.0
LEAST_SHARE = 0.08
OFFSET_PULL = 10.0
# A budget: the stand-ins on which the mean probabilities are matched to the classes' shares.
ROWS_FOR_RATES = 2000
# Set by hand: with fewer validation stand-ins, nothing is chosen.
LEAST_VALIDATION = 30
# Set by hand: the rows grow by this factor between two choices. Equal tasks then give a choice at
# the 1st, 2nd, 4th and 8th, whichever are a little smaller.
GROWTH_BETWEEN_CHOICES = 1.8
# Set by hand: a day that is yet to come is like these many days before the last one learned.
RECENT_DAYS = (3, 10, 17, 24)

# Keeping stand-ins

# Set by hand. A call of fewer rows puts off the refit until the rows have grown by this share. A
# task of at least ROWS_TO_DRAW_APART is never drawn together with another.
ROWS_FOR_REFIT = 256
GROWTH_BETWEEN_REFITS = 0.1
ROWS_TO_DRAW_APART = 100
ROWS_FOR_HARDNESS = 20_000
# Budgets: the fewest rows for which trees guide a thinning, and their rounds. Compared: the least
# that a row's error counts, over their root mean square.
LEAST_ROWS_FOR_HARDNESS = 1000
HARDNESS_ROUNDS = 40
LEAST_HARDNESS = 0.5
# Budgets: the fewest rows of a Dask collection that one worker makes stand-ins for, and the sample
# that settles the kinds of its columns.
ROWS_OF_PIECE = 50_000
ROWS_FOR_KINDS = 20_000
# Set by hand: a class is absent from some rows if chance would put this many of its stand-ins
# there, and under this share of those are.
EXPECTED_STAND_INS = 15
ABSENT_SHARE = 0.05

# Ids, and categories that have no name

# Compared: a column of categories gets means once its unnamed ones have this share of a call's
# rows, or so much more of y's variance. Then the factor for each task's age in the recent mean.
UNNAMED_SHARE = 0.25
DECAY_OF_RECENT = 0.3
# Compared: the noise on the means of a value with so many rows in a call, over the spread of y.
BLUR_OF_MEANS = 0.1
ROWS_FOR_BLUR = 30
# Compared: the least and the most rows that the overall mean counts for in a value's. It starts
# from the usual, which is worth so many pairs of rows.
PRIOR_ROWS = (0.05, 20.0)
USUAL_PRIOR = 5.0
PRIOR_PAIRS = 10.0
# Set by hand: the folds of a call, and the fewest values among which its targets are centred.
FOLDS = 5
FEW_VALUES = 10
# Set by hand: lone values are summed once this share of them has come back, by a sample so large.
RETURNING_SHARE = 0.02
LONE_SAMPLE = 1024
# Set by hand: supposed ids may be amounts if their ranks correlate with y's by more than this, and
# chance would give that more rarely than the second number.
CORRELATION_OF_AMOUNTS = 0.2
CHANCE_OF_AMOUNTS = 1e-4
# Budgets: the outputs that have means of their own, and the sums of all columns and tasks.
MOST_MEANS = 8
MOST_SUMS = 20_000_000

# Choosing the decay

# Set by hand: the candidates, and the latest tasks that are predicted, each of so many stand-ins.
DECAYS = (0.99, 0.97, 0.9, 0.7, 0.5, 0.3)
DECAY_TRIALS = 3
ROWS_OF_DECAY_TRIAL = 300
# Budgets: the stand-ins in those trials, and the rounds of their trees.
ROWS_FOR_DECAY_TRIALS = 100_000
QUICK_ROUNDS = 30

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

# Compared on the dated business streams. A batch may differ DRIFT_FACTOR times as much as any
# earlier task did, and a column by DRIFT_SHARE of what the liveliest did. A column's size may move
# by the first of the UNIT_FACTORS, by up to the second if some columns are lively, and by at most
# the third, by how far it has moved before.
DRIFT_FACTOR = 2.5
DRIFT_SHARE = 0.7
UNIT_FACTORS = (1.5, 3.0, 5.0)
# Budgets: the latest tasks that count in that, and the stand-ins of the smallest.
DRIFT_PERIODS = 24
DRIFT_ROWS = 300
