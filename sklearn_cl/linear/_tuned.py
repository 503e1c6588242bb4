"""The closed form's chosen numbers, and where each comes from."""

# The larger of the two sketches in Heckel's experiments.
DEFAULT_SKETCH_SIZE = 400
# A budget: a default sketch or low-rank factor takes at most 128 MiB.
DEFAULT_FACTOR_VALUES = 2**24
# A budget: the largest square matrix that is formed unasked takes 2 GiB.
MAX_DENSE_ORDER = 2**14
# The share of what "lowrank" has cut that damps it when all classes are new. Compared on
# validation rows, as docs/benchmarks.md says under "How the defaults were chosen".
LOWRANK_DAMPING_FOR_NEW_CLASSES = 0.5
# A safety margin: rounding may move an eigenvalue by this share of α, over the whole stream.
ROUNDING_SHARE_OF_ALPHA = 0.1
# A rule of thumb for tables with few possible rows and no noise: beyond this many copies of
# each row, copies count as independent when α is chosen.
MOST_COPIES = 20
# A rule of thumb: a ridge that is this far from a good one, fourfold, is still nearly as good.
DECADES_FROM_EVIDENCE = 0.6

# "Compared" below means on the validation rows that docs/benchmarks.md lists under "How the
# defaults were chosen". These are for choosing the ridge weights of the table features.
# Compared: four rounds that overshoot by this power do what eight plain ones do.
RELEVANCE_ROUNDS = 4
RELEVANCE_STRIDE = 1.6
# Budgets. They are chosen again when this share of the rows is new, and at a call of this many
# rows for each feature, as summing those costs about as much as choosing.
SHARE_BETWEEN_CHOICES = 0.19
LARGE_CALL = 4
# Set by hand: the ratio of signal to noise that the families share at first.
FIRST_SIGNAL_TO_NOISE = 3.0
# A cap on each family's ratio, which keeps the equations well conditioned.
MAX_SIGNAL_TO_NOISE = 1e4
# Set by hand: a ratio is pulled towards 1 as if by this many well-settled weights.
FAMILY_PRIOR = 0.3
INPUT_PRIOR = 1.0
# Compared on tables with many irrelevant columns: the well-settled weights that an input must earn.
INPUT_THRESHOLD = 2.0
# Compared. The evidence takes a class's noise to be the same everywhere, and so shrinks too much.
CLASS_EASING = 2.0
# Compared, on few tables: the discriminant did better up to 11 classes, and worse from 26.
MAX_DISCRIMINANT_CLASSES = 20
# Set by hand: a class is rare below this share, and elusive if its outputs have a lower R².
RARE_SHARE = 0.15
ELUSIVE_FIT = 0.25
# Budgets for the text features' α: a call solves up to this many times, until α would move by
# less than this factor.
RATIO_TRIES = 4
SETTLED_RATIO = 1.6
# Compared: few texts can be fitted exactly, which makes the noise look smaller than it is.
NOISE_RATIOS = (0.05, 1e4)
# Counted: up to this many rows for each feature, solving in the rows takes fewer operations.
ROWS_PER_COLUMN = 0.55
# Up to this many rows, the sums stay a factor whatever the width, as that is cheap to work with.
FEW_ROWS = 512

# Budgets: a call scores this many of its rows as if each had been left out, times its share of
# all rows, and at least the smaller number.
MOST_HELD_OUT = 2048
LEAST_HELD_OUT = 256
# Compared: after a small call, earlier errors count by the old rows' share to this power.
FADING = 4
# Set by hand: if unlearning changes the noise's variance by this factor, those errors are stale.
# A classifier's then count as this many rows.
STALE_NOISE_RATIO = 4 / 3
STALE_ROWS = 4
# Set by hand: the temperature before any evidence, and the log loss that a factor of e costs.
FIRST_TEMPERATURE = 0.4
TEMPERATURE_PRIOR = 2.0
# Compared: the share of labels taken to be random, so that no one row can blur all probabilities.
STRAY_LABELS = 1e-3

# Budgets. A call may wait to be solved if the sums have this many rows and columns, as smaller
# ones are solved in milliseconds. So many rows wait at the most, and a call brings at most this
# share of those that may.
MIN_ORDER_TO_WAIT = 512
MAX_WAITING_ROWS = 2048
MAX_SHARE_OF_WAITING_ROWS = 0.125
