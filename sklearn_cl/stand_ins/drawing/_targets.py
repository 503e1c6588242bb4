"""The targets of stand-ins: what is expected of each, and a y that averages to that.

Both keep the task's totals. Chance is dealt evenly among stand-ins that are expected alike, so that
it adds little to what an estimator learns from y.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from ..._core.rows import block_slices, spaced
from ..._typing import Array
from .. import _tuned
from ..learning import Inputs, Targets, boosted
from ._columns import Domain, multiples, smooth_quantiles, step_below

_GOLDEN = (5**0.5 - 1) / 2
_LEAST_CHANCE = 1e-6
# The noise is averaged over so many of its quantiles, to see what a bound takes off its mean.
_GRID = (np.arange(48) + 0.5) / 48


# Totals


def with_mean(values: Array, weight: Array, mean: float, low: float, high: float) -> Array:
    """Shift the values until, kept between the bounds, they have this weighted mean."""
    shift, shares = 0.0, weight / weight.sum()
    for _ in range(20):
        result = np.clip(values + shift, low, high)
        missing = mean - shares @ result
        if abs(missing) <= 1e-9 * np.ptp(result):
            break
        is_free = (result < high) if missing > 0 else (result > low)
        shift += missing / max(shares @ is_free, 1e-9) * is_free.any()
    return result


def with_shares(chances: Array, weight: Array, shares: Array, are_labels: bool) -> Array:
    """Scale each class's odds, or each label's, until its weighted mean is its share."""
    chances = np.clip(chances, _LEAST_CHANCE**2, 1 - _LEAST_CHANCE**2)
    weight = weight / weight.sum()
    for _ in range(100):
        now = weight @ chances
        if np.all(np.abs(now - shares) <= 1e-4 * np.minimum(shares, 1 - shares) + 1e-11):
            break
        if are_labels:
            wanted = np.clip(shares, _LEAST_CHANCE**2, 1 - _LEAST_CHANCE**2)
            chances = expit(logit(chances) + logit(wanted) - logit(now))
        else:
            chances *= shares / np.maximum(now, 1e-300)
            chances /= chances.sum(axis=1, keepdims=True)
    return chances


# Dealing chance evenly


def even_draws(expected: Array, rng: np.random.Generator) -> Array:
    """Return a number between 0 and 1 for each, so that any run of like ones covers that evenly."""
    turns = np.argsort(np.argsort(expected, kind="stable"))
    return np.clip((turns * _GOLDEN + rng.random()) % 1, 1e-9, 1 - 1e-9)


def joint_draws(expected: Array, residuals: Array, rng: np.random.Generator) -> Array:
    """Return ``even_draws`` for each column, which go together as the ``residuals`` do."""
    if expected.shape[1] == 1:
        return even_draws(expected[:, 0], rng)[:, None]
    # Columns that are expected alike must not get the same draws.
    jitter = 0.05 * expected.std(axis=0) + 1e-9 * np.abs(expected).max(axis=0) + 1e-300
    columns = expected + jitter * rng.standard_normal(expected.shape)
    normal = ndtri(np.column_stack([even_draws(column, rng) for column in columns.T]))
    residuals = residuals - residuals.mean(axis=0)
    residuals /= np.linalg.norm(residuals, axis=0) + 1e-300
    values, vectors = np.linalg.eigh(0.999 * residuals.T @ residuals + 0.001 * np.eye(len(jitter)))
    root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
    return np.clip(ndtr(normal @ root / np.linalg.norm(root, axis=0)), 1e-9, 1 - 1e-9)


def picked(chances: Array, draws: Array, weight: Array, total: float) -> Array:
    """Mark about those whose draw is below their chance: as many as come closest to this weight."""
    order = np.argsort(ndtri(draws) - ndtri(np.clip(chances, 0, 1)), kind="stable")
    is_picked = np.empty(len(order), bool)
    is_picked[order] = np.cumsum(weight[order]) - weight[order] / 2 < total
    return is_picked


def dealt_classes(chances: Array, weight: Array, rng: np.random.Generator) -> Array:
    """Return a column of ``chances`` for each row. Every class gets about its weight, and a row."""
    totals, left = weight @ chances, np.arange(len(chances))
    *rarer, commonest = np.argsort(totals, kind="stable")
    y, others = np.full(len(chances), commonest), np.ones(len(chances))
    for turn, label in enumerate(rarer):
        own = chances[left, label] / np.maximum(others[left], 1e-12)
        is_picked = picked(own, even_draws(own, rng), weight[left], totals[label])
        is_picked[np.argmax(own)] |= not is_picked.any()
        is_picked[np.argsort(own)[: max(len(rarer) - turn - np.sum(~is_picked), 0)]] = False
        y[left[is_picked]], left, others = label, left[~is_picked], others - chances[:, label]
    return y


# Values with the task's noise


class _Share(NamedTuple):
    """The share of the targets that are not 0, by what is expected of them."""

    expected: Array
    shares: Array

    @classmethod
    def of(cls, is_set: Array, unseen: Array, weight: Array) -> Self:
        count = int(np.clip(min(is_set.sum(), np.sum(~is_set)) // (2 * _tuned.MANY_ROWS), 1, 12))
        runs = np.array_split(np.argsort(unseen, kind="stable"), count)
        means = [np.average(np.c_[unseen, is_set][run], 0, weight[run]) for run in runs]
        return cls(*np.transpose(means))

    def sizes(self, expected: Array, domain: Domain) -> Array:
        """Return what is expected of targets that are not 0."""
        shares = np.interp(expected, self.expected, self.shares)
        return np.clip(expected / np.maximum(shares, _LEAST_CHANCE), domain.low, domain.high)


def noisy_values(
    expected: Array,
    weight: Array,
    asked: Inputs,
    draws: Array,
    real: Targets,
    unseen: Array,
    learned: Inputs,
    chance_variance: float,
    many: float,
    rng: np.random.Generator,
) -> Array:
    """Return a target of the ``real`` ones' kind for each stand-in, which averages to ``expected``.

    The noise is that of the errors of ``unseen``, less what is only the teacher's chance.
    """
    y, total, result = real.y[:, 0], weight @ expected, np.zeros(len(expected))
    errors = np.average((y - unseen) ** 2, weights=real.weight)
    kept = max(1 - chance_variance / errors, _tuned.LEAST_NOISE) if errors else 0.0
    domain, is_set, is_drawn = Domain.of(y, many), y != 0, np.ones(len(expected), bool)
    if is_set.any() and np.mean(~is_set) >= _tuned.OFTEN_ZERO and not domain.is_discrete:
        domain = Domain.of(y[is_set], many)
        share = _Share.of(is_set, unseen, real.weight)
        sizes, unseen = share.sizes(expected, domain), share.sizes(unseen, domain)
        chances = np.interp(expected, share.expected, share.shares)
        chances = np.divide(expected, sizes, out=chances, where=sizes != 0)
        is_drawn = picked(chances, 1 - draws, weight, float(weight @ chances))
        is_drawn[np.argmax(chances)] |= not is_drawn.any()
        expected, weight, asked = sizes[is_drawn], weight[is_drawn], asked.take(is_drawn)
        draws = even_draws(expected, rng)
        real, unseen, learned = real.take(is_set), unseen[is_set], learned.take(is_set)

    residuals = real.y[:, 0] - unseen
    own_sizes, sizes = _noise_sizes(residuals, real.weight, (learned, unseen), (asked, expected))
    order = np.argsort(scaled := residuals / own_sizes)
    shape = smooth_quantiles(scaled[order], real.weight[order], many / 2)
    noise = np.interp(draws, *shape)
    noise -= np.average(noise, weights=weight)
    wanted = kept * np.average((residuals - residuals.mean()) ** 2, weights=real.weight)
    # Rounding to whole numbers adds some noise of its own.
    wanted = max(wanted - domain.grid / 6, 0)
    sizes *= (wanted / (np.average((sizes * noise) ** 2, weights=weight) or np.inf)) ** 0.5
    centres = _centres(expected, sizes, np.quantile(noise, _GRID), domain)
    values = with_mean(centres + sizes * noise, weight, total / weight.sum(), *domain[:2])
    result[is_drawn] = rounded_evenly(values, weight, domain, rng)
    return result


def rounded_evenly(values: Array, weight: Array, domain: Domain, rng: np.random.Generator) -> Array:
    """Move each to one of the domain's two nearest round numbers, keeping the weighted sum."""
    if domain.is_discrete:
        places = np.searchsorted(domain.shared, values, "right")
        below, above = domain.shared[np.clip([places - 1, places], 0, len(domain.shared) - 1)]
    else:
        spread = np.abs(values - np.median(values)).mean() or np.inf
        step = np.maximum(
            step_below(np.minimum(spread, np.abs(values)) / _tuned.STEPS_OF_TARGET), domain.grid
        )
        counts = np.floor(np.round(values / step, 6))
        below, above = (np.clip(multiples(counts + n, step), *domain[:2]) for n in (0, 1))
    rises = above - below
    chances = np.divide(values - below, rises, out=np.zeros(len(values)), where=rises > 0)
    is_up = picked(chances, even_draws(values, rng), weight * rises, weight @ (values - below))
    return np.where(is_up, above, below)


def _noise_sizes(
    residuals: Array, weight: Array, *sides: tuple[Inputs, Array]
) -> tuple[Array, ...]:
    """Return for each side how noisy its rows are, as small trees learn on the first."""
    inputs = [
        Inputs(np.c_[each.values, level], np.r_[each.is_category, False], each.sources, ())
        for each, level in sides
    ]
    mean = float(np.average(np.abs(residuals), weights=weight))
    rows = spaced(len(weight), _tuned.NOISE_ROWS)
    if not mean or len(weight) < 2 * _tuned.TASK_NOISE_TREES["min_data_in_leaf"]:
        return tuple(np.ones(len(each.values)) for each in inputs)
    sizes = np.clip(np.abs(residuals[:, None]) / mean, *_tuned.NOISE_SIZES)
    trees = boosted(
        inputs[0].take(rows),
        Targets.of(sizes, weight / weight.mean()).take(rows),
        np.r_[sides[0][0].varying(), True],
        _tuned.TASK_NOISE_TREES,
        _tuned.TASK_NOISE_ROUNDS,
    )
    return tuple(np.exp(trees.scores(each)[:, 0]) for each in inputs)


def _centres(expected: Array, sizes: Array, noise: Array, domain: Domain) -> Array:
    """Return where to centre the noise, so that once it is cut at the bounds it has these means."""
    centres, (low, high) = expected.copy(), domain[:2]
    cut = np.flatnonzero(
        (expected + sizes * noise[0] < low) | (expected + sizes * noise[-1] > high)
    )
    for block in block_slices(len(cut), len(noise)):
        rows = cut[block]
        offsets = sizes[rows, None] * (noise - noise.mean())
        for _ in range(6):  # Newton's steps
            values = centres[rows, None] + offsets
            slopes = np.maximum(np.mean((low < values) & (values < high), axis=1), 1 / len(noise))
            centres[rows] += (expected[rows] - np.clip(values, low, high).mean(axis=1)) / slopes
    return centres
