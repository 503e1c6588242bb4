"""Refusing, before any training, a net or a memory that would be too large."""

from bisect import bisect_right
from dataclasses import replace

from .._base import Call
from .._memory import DEFAULT_MAX_MEMORY_BYTES, check_budget
from ._settings import NetSettings
from ._tuned import WIDE_FACTOR_RANK
from .memory import Extent, Memories, moments_needed, smaller_settings
from .networks import Network

# Training holds the weights, their gradient, the optimizer's moments, the old weights and the
# step. Finding the leading directions of wide inputs holds about as many copies of those.
_WORKING_COPIES = 8


def check_width(n_columns: int, weights_per_column: int, settings: NetSettings) -> None:
    """A perceptron's first layer is dense, however sparse X is."""
    if not weights_per_column:
        return
    n_directions = WIDE_FACTOR_RANK if moments_needed(settings) == Extent.ALL else 0
    per_column = 4 * _WORKING_COPIES * (weights_per_column + n_directions)
    limit = max(settings.max_memory_bytes, DEFAULT_MAX_MEMORY_BYTES)
    if n_columns * per_column > limit:
        raise ValueError(
            f"Training a first layer of {weights_per_column:,} units on {n_columns:,} columns "
            f"would take about {n_columns * per_column:,} bytes, over the limit of {int(limit):,}. "
            f"Reduce X to at most {int(limit // per_column):,} columns, for example with a hashing "
            "vectoriser's n_features, or use ContinualRidgeClassifier or ContinualRidge, which "
            "keep X sparse. On a machine with that much memory, raise max_memory_bytes."
        )


def within_budget(
    memories: Memories, network: Network, call: Call, settings: NetSettings, *, may_grow: bool
) -> NetSettings:
    """Return the settings to go on with. Automatic rehearsal takes only the room that is left."""

    def project(other: NetSettings) -> int:
        kept = memories.following(network, other)
        if call.is_first and other is not settings:
            kept = Memories.start(network, other, may_grow=may_grow)
        return kept.projected_bytes(network, call, other)

    limit = settings.max_memory_bytes
    if project(settings) <= limit:
        return settings
    if settings.rehearsal == "auto":
        counts = range(1, settings.max_groups)
        count = bisect_right(counts, limit, key=lambda n: project(replace(settings, max_groups=n)))
        settings = replace(settings, max_groups=count)
    subject = f"penalty={settings.penalty!r} on {len(network.theta):,} weights"
    subject += f" with replay_size={settings.replay_size}" if settings.replay_size else ""
    check_budget(
        settings, project, subject, smaller_settings(settings, is_first_call=call.is_first)
    )
    return settings
