"""The nets' chosen numbers, and where each comes from.

"Compared" means on the validation rows that docs/benchmarks.md lists under "How the defaults
were chosen". Numbers that only size blocks of work stand beside the code that they size.
"""

from typing import NamedTuple


class TrainingDefaults(NamedTuple):
    """What "auto" means for the length of a call's training, and for Adam's learning rate."""

    steps: int
    max_epochs: int
    adam_move: float
    """Adam's rate times a layer's number of inputs."""
    max_batch_factor: float
    """How far that may grow with the batch."""
    alpha: float
    """What "auto" means where the noise is not measured."""
    alpha_by_noise: tuple[float, float]
    """Elsewhere, α is the first number times the noise to the power of the second."""


# Compared. Late classes need a well-converged output layer.
CLASSIFIER_TRAINING = TrainingDefaults(
    1000, max_epochs=200, adam_move=0.6, max_batch_factor=3.0, alpha=0.0, alpha_by_noise=(20.0, 1.0)
)
# Compared. More steps than these gained little.
REGRESSOR_TRAINING = TrainingDefaults(
    400, max_epochs=200, adam_move=3.0, max_batch_factor=1.0, alpha=0.5, alpha_by_noise=(30.0, 1.5)
)
# Compared. The hidden layers of "auto". A table's columns act in combinations, which take a second
# layer. Many columns of one unit, such as pixels, need the width more.
LAYERS_FOR_TABLES = (128, 128)
LAYERS_FOR_WIDE_ROWS = (500,)
MAX_WIDTH_OF_PLAIN_TABLE = 48
# Compared, with the two above.
MIN_EPOCHS = 4
# The default batch_size, at which adam_move was compared.
USUAL_BATCH_ROWS = 128
# Compared, as caps on the rate of narrow layers. Users' modules, which may be deep, get less.
MAX_PERCEPTRON_ADAM_RATE = 0.03
MAX_MODULE_ADAM_RATE = 0.01
# A common choice for a linear warm-up. It was not compared.
WARM_UP_SHARE = 0.05

# Compared. The cost, in units of a row's loss, of moving a hidden layer's pre-activations by
# their own length, and what is added to it when all classes are new.
DAMPING = 0.15
DAMPING_FOR_NEW_CLASSES = 150.0
# Compared. Extra rows let "kfac" learn features for new classes. Damping then adds this much
# instead, and the directions that the outputs use gain these multiples of their curvature.
DAMPING_BESIDE_EXTRA_ROWS = 1.0
KFAC_GAIN_BESIDE_EXTRA_ROWS = 4.0
# Compared. On the output layer, in multiples of its curvature under the squared error.
OUTPUT_DAMPING_OF_SKETCH = 0.25
OUTPUT_DAMPING_FOR_NEW_CLASSES = 0.5

# Compared. Drawn rows hold the old classes by themselves, and this much of "kfac" and its damping
# costs nothing beside them. It helps a regressor, and holds the rows that are in no group.
KFAC_BESIDE_DRAWN_ROWS = 0.1
DAMPING_BESIDE_DRAWN_ROWS = 0.01
# A budget, and the design's floor on what a group hides a row among.
DEFAULT_MAX_GROUPS = 512
DEFAULT_MIN_GROUP_SIZE = 20
MIN_ROWS_OF_CLASS = 5
ROWS_PER_DIRECTION = 4
# Set by hand: a row is an outlier if it lies this many times as far out as its group's third.
OUTLIER_REACH = 2.0
# The size of wide rows' groups, and the rows drawn for a step, were set by hand. Compared: the
# previous net's share in the drawn rows' targets.
COLUMNS_PER_ROW_OF_GROUP = 8
MAX_DIRECTIONS = 20
DRAWN_ROWS_PER_STEP = (128, 256)
TEACHER_SHARE_OF_CLASSES = 0.5
TEACHER_SHARE_OF_VALUES = 0.9
# Compared: the weight of rows drawn from the call's own groups, beside the real ones, when all
# its classes are new. Less than the second is not worth drawing.
OWN_DRAWN_WEIGHT = 1.0
MIN_OWN_DRAWN_WEIGHT = 0.2
# A budget: those are this many times as many as the old rows drawn.
OWN_DRAWN_SHARE = 0.5
# Set by hand: how far the directions are stretched if nothing else stands for the rest.
SPREAD_WITHOUT_NOISE = 1.2
# Rules of thumb. "auto" draws wider rows than the first only if the classes shift this far, and
# never wider ones than the last.
MAX_NARROW_WIDTH = 512
MIN_SHIFT_FOR_WIDE_ROWS = 0.4
MAX_REHEARSED_WIDTH = 4096
# Budgets: the values of a call that are grouped, fewer while the groups are not being drawn from,
# and the weight below which a group is dropped.
MAX_GROUPED_VALUES = 12_000_000
MAX_GROUPED_VALUES_IN_RESERVE = 3_000_000
NEGLIGIBLE_GROUP_SHARE = 1e-6

# Compared. At the first call, an automatic ridge pulls towards this share of the first weights.
# Towards zero, it would wipe out the units that a small task does not need, and later ones do.
FIRST_ANCHOR = 0.25
# The noise of a standardised target that cannot be predicted at all.
MAX_NOISE = 1.0
# Errors fall as the net learns, so a call has at least this say in the noise.
MIN_SHARE_IN_NOISE = 0.15
# Set by hand. Every so-manieth row waits for this share of the epochs, in the first of which the
# net is too far from fitted for its errors to be noise.
WAITING_STRIDE = 5
WAITING_SHARE_OF_EPOCHS = 0.7
UNRIDGED_SHARE_OF_EPOCHS = 0.15
MIN_WAITING_ROWS = 4
# Rules of thumb. A call of this many rows gets all the steps, however much has been learned
# before, and so does a task that starts with the second number.
ROWS_OF_FULL_CALL = 1024
ROWS_OF_FULL_TASK = 128
# A call that deserves at most this share of the steps is light, which was compared. Adam starts
# afresh, and needs at least the second share to settle.
LIGHT_EFFORT = 0.4
MIN_EFFORT = 0.25
# Compared. A light call takes Gauss-Newton steps until the objective is within this factor of a
# linear net's.
NEAR_ENOUGH = 3.0
MAX_GAUSS_NEWTON_STEPS = 5
# Compared. Those steps hold the outputs on drawn rows: about this many rows times outputs, and
# between these numbers of rows.
SOLVER_EQUATIONS = 640
SOLVER_ROWS = (32, 256)
# Budgets for the steps: all their rows times the outputs, and the multiply-adds spent on a sketch.
MAX_EQUATIONS = 2048
MAX_COST_OF_SKETCH = 1e9

# Compared on held-out CIFAR-100 images: the temperature of distillation, and the weights of the
# outputs and of the features in it.
DISTILLATION_TEMPERATURE = 2.0
WEIGHT_OF_OUTPUTS = 5.0
WEIGHT_OF_FEATURES = 2.5
# Set by hand: Adam's rate for the map to the old features times their number.
PROJECTION_MOVE = 0.5
# A budget: of more features, an even sample is distilled, and looked at for coverage.
MAX_SAMPLED_FEATURES = 256
# A rule of thumb. Fewer rows than this leave BatchNorm's statistics as they are.
ROWS_FOR_STATISTICS = 512
# ξ of Zenke et al.'s split tasks.
SI_DAMPING = 1e-3

# Compared on held-out CIFAR-100 images. The discriminant's ridge is this share of the features'
# mean variance, and the map's is the second number times their summed variance over the rows.
SHRINKAGE = 0.1
RIDGE_OF_CARRYING = 0.02
# Compared on held-out CIFAR-100 images: Adam's rate for a fresh module under a solved head. Set by
# hand: in a layer with more inputs than this, it falls with their root.
RATE_UNDER_SOLVED_HEAD = 0.002
INPUTS_AT_FULL_RATE = 1200
# Compared on digits, whose pairs of classes have a coverage of 0.1 to 0.25, and on CIFAR-100, whose
# tens have 0.5 to 0.65. Below the first number, Adam's rate falls with this power of the coverage.
FULL_COVERAGE = 0.5
POWER_OF_COVERAGE = 4
# Set by hand: the rows that it is measured on, and its ridge as a share of the mean variance.
ROWS_FOR_COVERAGE = 1024
RIDGE_OF_COVERAGE = 0.01
# Set by hand: a class's variance is taken to be at least this share of that between classes.
LEAST_SPREAD_OF_CLASS = 0.01
# Set by hand. A solved head is calibrated on every so-manieth row, or on about so many of a large
# call, which training does not see.
SPARED_STRIDE = 10
SPARED_ROWS = 128
# Compared. On grey rows of up to so many values, "kfac" and rehearsal beat distillation and a
# solved head, by 6 points on Split MNIST. On CIFAR-100 at 16 pixels they lose by 10.
MAX_WIDTH_FOR_REHEARSAL_ALONE = 1024
# A budget: beyond this many features, the moments take over 128 MiB and a solve many seconds.
MAX_SOLVED_FEATURES = 4096

# Set by hand. A matrix with sides this long has been trained if its largest singular value is so
# many times that of noise. Fresh ones come to about 1.
MIN_SIDE_OF_JUDGED_MATRIX = 16
SPIKE_OF_TRAINED_MATRIX = 1.2
# Set by hand, and checked with ResNet-18: Adam's rate over the size of a layer's weights.
FINE_TUNING_SHARE = 0.002
# A rule of thumb, by a module's ``widest``, which convolutions make large. A deep net gains by
# channels-last, and needs fewer rows for its curvature.
WIDTH_OF_DEEP_NET = 2**13

# The smaller of the two sketches in Heckel's experiments.
DEFAULT_SKETCH_SIZE = 100
# A budget: a full factor takes at most 16 MiB. A wider one keeps this many directions.
MAX_FULL_FACTOR_WIDTH = 2048
WIDE_FACTOR_RANK = 256

# Compared on MNIST alone. A costly penalty is applied at least every so many steps, and at
# least so many times in a call.
MAX_PENALTY_INTERVAL = 8
MIN_PENALTY_APPLICATIONS = 100
# Set by hand. Above this λ, the interval shrinks with the root of λ.
STIFF_LAM = 4.0
# A ridge this slight, for a row, is spaced out too on a net this large.
SLIGHT_RIDGE = 1e-4
MANY_WEIGHTS = 100_000
# Rough costs in multiply-adds of a matrix product. They are fixed, not timed, so that results
# do not depend on the machine.
STEP_OVERHEAD = 3e7
COST_PER_BYTE_READ = 5

# Compared on MNIST and Fashion-MNIST: the rows that herding looks at for each that it keeps.
HERDING_CANDIDATES_PER_PLACE = 20
# A rule of thumb: a column is far from zero if its mean is this many standard deviations away.
FAR_FROM_ZERO = 3.0

# Rules of thumb for a regressor's units. They change once y has drifted by this factor, or by
# this many standard deviations, which ordinary streams do not reach.
MAX_DRIFT_OF_UNITS = 4.0
# The spread of this many rows is right to about 13%.
MIN_ROWS_FOR_UNITS = 30
# Old rows with less of the weight cannot keep the old predictions within ten standard deviations.
NEGLIGIBLE_OLD_SHARE = 0.01
# Compared on generated streams. A jump in the units counts as this much of a shift in the classes.
SHIFT_OF_JUMP_IN_Y = 0.5

# Compared on generated streams that drift. The old rows end this many standard deviations from
# their mean, as evenly spread ones do, and this share of a call must lie beyond. Then so many units
# are renewed for each root of those rows, with this slope for each of the call's deviations.
EDGE_OF_OLD_ROWS = 1.7
SHARE_BEYOND_EDGE = 0.25
RENEWED_PER_ROOT_OF_ROWS = 0.6
SLOPE_OF_RENEWED_UNIT = 0.4
