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
