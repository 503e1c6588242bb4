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


# Compared. Late classes need a well-converged output layer.
CLASSIFIER_TRAINING = TrainingDefaults(1000, max_epochs=200, adam_move=0.6, max_batch_factor=3.0)
# Compared. Noisy targets need a short run, which does not overfit one task's corner of the inputs.
REGRESSOR_TRAINING = TrainingDefaults(400, max_epochs=100, adam_move=3.0, max_batch_factor=1.0)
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

# The smaller of the two sketches in Heckel's experiments.
DEFAULT_SKETCH_SIZE = 100
# A budget: a full factor takes at most 16 MiB. A wider one keeps this many directions.
MAX_FULL_FACTOR_WIDTH = 2048
WIDE_FACTOR_RANK = 256

# Compared on MNIST alone. A costly penalty is applied at least every so many steps, and at
# least so many times in a call.
MAX_PENALTY_INTERVAL = 8
MIN_PENALTY_APPLICATIONS = 100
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
