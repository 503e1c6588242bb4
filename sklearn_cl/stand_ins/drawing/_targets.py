"""The targets of stand-ins: what is expected of each, and a y that averages to that.

Both keep the task's totals. Chance is dealt evenly among stand-ins that are expected alike, so that
it adds little to what an estimator learns from y.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from ..._core.rows import block_slices, spaced
from ..._typing import Array
from .. import _tuned
from .._rows import Rows, TeacherErrors
from ..learning import Inputs, Targets, fit_trees
from ._columns import (
    Domain,
    multiples,
    rounded_expected,
    rounded_mean,
    smooth_quantiles,
    step_below,
    to_digits,
)
from ._groups import Plan, class_codes, rows_by_code
from ._teacher import Teacher

_GOLDEN = (5**0.5 - 1) / 2
_LEAST_CHANCE = 1e-6
# The noise is averaged over so many of its quantiles, to see what a bound takes off its mean.
_GRID = (np.arange(48) + 0.5) / 48


def draw_targets(
    drawn: Rows, real: Rows, teacher: Teacher | None, plan: Plan, rng: np.random.Generator
) -> tuple[Rows, TeacherErrors | None]:
    """Give the ``drawn`` rows their weight, ``expected`` and y. Return the teacher's errors too."""
    # Each class keeps its total weight, to about two digits.
    weights = [real.weight[own, None] for own in rows_by_code(class_codes(real))]
    totals = np.array([len(own) * rounded_mean(own, np.ones(len(own)))[0] for own in weights])
    weight = _scale_to_totals(to_digits(drawn.weight, 2), class_codes(drawn), totals)
    if teacher is None:  # each keeps the class of its group, or the one y that all rows have
        if drawn.classes is None:
            drawn = replace(drawn, y=np.tile(rounded_mean(real.y, real.weight), (len(drawn), 1)))
        return replace(drawn, weight=weight), None

    inputs = plan.layout.teacher_inputs(drawn)
    expected = teacher.predict(inputs)
    variance = teacher.chance_variance(inputs.take(spaced(len(drawn), _tuned.ROWS_FOR_VARIANCE)))
    errors = TeacherErrors(float(to_digits(teacher.optimism, 2)), to_digits(variance, 2))

    if real.classes is not None and real.has_one_class_per_row:
        # The class of a stand-in's group knows what a teacher of few rows has missed.
        chances = np.c_[1 - expected, expected] if expected.shape[1] == 1 else expected
        chances = (1 - _tuned.SHARE_OF_GROUP) * chances
        chances[np.arange(len(drawn)), class_codes(drawn)] += _tuned.SHARE_OF_GROUP
        # Deal out the classes that the task has, so that each gets its total weight.
        present, shares = np.unique(real.y), totals / totals.sum()
        chances = _scale_to_shares(chances, weight, shares, are_labels=False)
        dealt = deal_classes(chances, weight, rng)
        weight = _scale_to_totals(weight, dealt, totals)
        y, expected = present[dealt], np.zeros((len(drawn), len(real.classes) + 1))
        expected[:, present] = _scale_to_shares(chances, weight, shares, are_labels=False)
    elif real.classes is not None:
        # Give each label its share, and let labels go together as the teacher's errors do.
        shares = np.average(real.y, axis=0, weights=real.weight)
        shares = np.where(shares < 0.5, to_digits(shares, 3), 1 - to_digits(1 - shares, 3))
        expected = _scale_to_shares(expected, weight, shares, are_labels=True)
        draws = _joint_draws(expected, real.y[teacher.rows] - teacher.held_out, rng)
        y = np.empty(expected.shape, bool)
        for label, share in enumerate(shares):
            y[:, label] = _pick(expected[:, label], draws[:, label], weight, share * weight.sum())
            y[np.argmax(expected[:, label]), label] |= share > 0 and not y[:, label].any()
    else:
        # Give each target the task's mean, and noise like the teacher's errors on unseen rows.
        learned = real.take(teacher.rows)
        y, real_inputs = np.empty(expected.shape), plan.layout.teacher_inputs(learned)
        draws = _joint_draws(expected, learned.y - teacher.held_out, rng)
        for target, mean in enumerate(rounded_mean(real.y, real.weight)):
            domain = Domain.of(real.y[:, target], plan.min_shared)
            own = shift_to_mean(expected[:, target], weight, mean, domain)
            y[:, target] = _add_noise(
                _Predicted(inputs, own, weight),
                draws[:, target],
                _Predicted(real_inputs, teacher.held_out[:, target], learned.weight),
                learned.y[:, target].astype(float),
                variance[target],
                plan.min_shared,
                rng,
            )
            expected[:, target] = rounded_expected(own)
    return replace(drawn, y=y, weight=weight, expected=expected), errors


# Keeping totals


def _scale_to_totals(weight: Array, classes: Array, totals: Array) -> Array:
    return to_digits(weight * (totals / np.bincount(classes, weight))[classes], 12)


def shift_to_mean(values: Array, weight: Array, mean: float, domain: Domain) -> Array:
    """Shift the values until, kept within the domain, they have this weighted mean."""
    shift, shares = 0.0, weight / weight.sum()
    for _ in range(20):
        result = np.clip(values + shift, domain.low, domain.high)
        missing = mean - shares @ result
        if abs(missing) <= 1e-9 * np.ptp(result):
            break
        is_free = (result < domain.high) if missing > 0 else (result > domain.low)
        shift += missing / max(shares @ is_free, 1e-9) * is_free.any()
    return result


def _scale_to_shares(chances: Array, weight: Array, shares: Array, are_labels: bool) -> Array:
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


def _even_draws(expected: Array, rng: np.random.Generator) -> Array:
    """Return a number between 0 and 1 for each, so that any run of like ones covers that evenly."""
    turns = np.argsort(np.argsort(expected, kind="stable"))
    return np.clip((turns * _GOLDEN + rng.random()) % 1, 1e-9, 1 - 1e-9)


def _joint_draws(expected: Array, residuals: Array, rng: np.random.Generator) -> Array:
    """Return ``_even_draws`` for each column, which go together as the ``residuals`` do."""
    if expected.shape[1] == 1:
        return _even_draws(expected[:, 0], rng)[:, None]
    # Columns that are expected alike must not get the same draws.
    jitter = 0.05 * expected.std(axis=0) + 1e-9 * np.abs(expected).max(axis=0) + 1e-300
    columns = expected + jitter * rng.standard_normal(expected.shape)
    normal = ndtri(np.column_stack([_even_draws(column, rng) for column in columns.T]))
    residuals = residuals - residuals.mean(axis=0)
    residuals /= np.linalg.norm(residuals, axis=0) + 1e-300
    values, vectors = np.linalg.eigh(0.999 * residuals.T @ residuals + 0.001 * np.eye(len(jitter)))
    root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
    return np.clip(ndtr(normal @ root / np.linalg.norm(root, axis=0)), 1e-9, 1 - 1e-9)


def _pick(chances: Array, draws: Array, weight: Array, total: float) -> Array:
    """Mark about those whose draw is below their chance: as many as come closest to this weight."""
    order = np.argsort(ndtri(draws) - ndtri(np.clip(chances, 0, 1)), kind="stable")
    is_picked = np.empty(len(order), bool)
    is_picked[order] = np.cumsum(weight[order]) - weight[order] / 2 < total
    return is_picked


def deal_classes(chances: Array, weight: Array, rng: np.random.Generator) -> Array:
    """Return a column of ``chances`` for each row. Every class gets about its weight, and a row."""
    totals, left = weight @ chances, np.arange(len(chances))
    *rarer, commonest = np.argsort(totals, kind="stable")
    y, others = np.full(len(chances), commonest), np.ones(len(chances))
    for turn, label in enumerate(rarer):
        own = chances[left, label] / np.maximum(others[left], 1e-12)
        is_picked = _pick(own, _even_draws(own, rng), weight[left], totals[label])
        is_picked[np.argmax(own)] |= not is_picked.any()
        is_picked[np.argsort(own)[: max(len(rarer) - turn - np.sum(~is_picked), 0)]] = False
        y[left[is_picked]], left, others = label, left[~is_picked], others - chances[:, label]
    return y


def round_evenly(values: Array, weight: Array, domain: Domain, rng: np.random.Generator) -> Array:
    """Move each to one of the domain's two nearest round numbers, keeping the weighted sum."""
    if domain.is_discrete:
        places = np.searchsorted(domain.shared, values, "right")
        below, above = domain.shared[np.clip([places - 1, places], 0, len(domain.shared) - 1)]
    else:
        spread = np.abs(values - np.median(values)).mean() or np.inf
        size = np.minimum(spread, np.abs(values))
        step = np.maximum(step_below(size / _tuned.STEPS_OF_TARGET), domain.grid)
        counts = np.floor(np.round(values / step, 6))
        below, above = (np.clip(multiples(counts + n, step), *domain[:2]) for n in (0, 1))
    rises = above - below
    chances = np.divide(values - below, rises, out=np.zeros(len(values)), where=rises > 0)
    is_up = _pick(chances, _even_draws(values, rng), weight * rises, weight @ (values - below))
    return np.where(is_up, above, below)


# Values with the task's noise


class _Predicted(NamedTuple):
    """Rows, with what the teacher expects of one target."""

    inputs: Inputs
    expected: Array
    weight: Array

    def take(self, rows: Array) -> Self:
        return type(self)(self.inputs.take(rows), self.expected[rows], self.weight[rows])


def _add_noise(
    drawn: _Predicted,
    draws: Array,
    real: _Predicted,
    y: Array,
    chance_variance: float,
    min_shared: float,
    rng: np.random.Generator,
) -> Array:
    """Return a target for each stand-in, of the kind of the real ``y``, that averages as expected.

    ``draws`` are the stand-ins' quantiles of the noise. That is like the errors on the ``real``
    rows, less the ``chance_variance``, which is only the teacher's.
    """
    total, result = drawn.weight @ drawn.expected, np.zeros(len(draws))
    errors = np.average((y - real.expected) ** 2, weights=real.weight)
    noise_share = max(1 - chance_variance / errors, _tuned.LEAST_NOISE) if errors else 0.0

    # A target that is often 0 takes two steps: which stand-ins are not 0, and then their values.
    domain, is_nonzero, is_drawn = Domain.of(y, min_shared), y != 0, np.ones(len(draws), bool)
    if is_nonzero.any() and np.mean(~is_nonzero) >= _tuned.OFTEN_ZERO and not domain.is_discrete:
        domain = Domain.of(y[is_nonzero], min_shared)
        # Bins of the real rows give the chance of not being 0, by what is expected.
        n_bins = min(is_nonzero.sum(), np.sum(~is_nonzero)) // (2 * _tuned.MANY_ROWS)
        bins = np.array_split(np.argsort(real.expected, kind="stable"), np.clip(n_bins, 1, 12))
        pairs = np.c_[real.expected, is_nonzero]
        curve = np.transpose([np.average(pairs[own], 0, real.weight[own]) for own in bins])

        def expected_unless_zero(expected: Array) -> Array:
            chances = np.maximum(np.interp(expected, *curve), _LEAST_CHANCE)
            return np.clip(expected / chances, domain.low, domain.high)

        sizes, chances = expected_unless_zero(drawn.expected), np.interp(drawn.expected, *curve)
        np.divide(drawn.expected, sizes, out=chances, where=sizes != 0)
        is_drawn = _pick(chances, 1 - draws, drawn.weight, float(drawn.weight @ chances))
        is_drawn[np.argmax(chances)] |= not is_drawn.any()
        drawn = drawn._replace(expected=sizes).take(is_drawn)
        real = real._replace(expected=expected_unless_zero(real.expected)).take(is_nonzero)
        y, draws = y[is_nonzero], _even_draws(drawn.expected, rng)

    # Trees tell how noisy each row is, and the residuals over that give the shape of the noise.
    residuals, weight = y - real.expected, drawn.weight
    real_sizes, sizes = _noise_sizes(residuals, real, drawn)
    order = np.argsort(scaled := residuals / real_sizes)
    noise = np.interp(draws, *smooth_quantiles(scaled[order], real.weight[order], min_shared / 2))
    noise -= np.average(noise, weights=weight)

    # Scale it to the real variance, less what rounding to whole numbers will add.
    variance = noise_share * np.average((residuals - residuals.mean()) ** 2, weights=real.weight)
    variance = max(variance - domain.grid / 6, 0)
    sizes *= (variance / (np.average((sizes * noise) ** 2, weights=weight) or np.inf)) ** 0.5
    centres = _noise_centres(drawn.expected, sizes, np.quantile(noise, _GRID), domain)
    values = shift_to_mean(centres + sizes * noise, weight, total / weight.sum(), domain)
    result[is_drawn] = round_evenly(values, weight, domain, rng)
    return result


def _noise_sizes(residuals: Array, real: _Predicted, drawn: _Predicted) -> list[Array]:
    """Return a factor on the noise for each real row, and one for each stand-in."""
    mean = float(np.average(np.abs(residuals), weights=real.weight))
    if not mean or len(residuals) < 2 * _tuned.TASK_NOISE_TREES["min_data_in_leaf"]:
        return [np.ones(len(side.weight)) for side in (real, drawn)]
    inputs = [side.inputs.with_number(side.expected) for side in (real, drawn)]
    sizes = np.clip(np.abs(residuals[:, None]) / mean, *_tuned.NOISE_SIZES)
    rows = spaced(len(residuals), _tuned.NOISE_ROWS)
    trees = fit_trees(
        inputs[0].take(rows),
        Targets.of(sizes, real.weight / real.weight.mean()).take(rows),
        np.r_[real.inputs.varying(), True],
        _tuned.TASK_NOISE_TREES,
        _tuned.TASK_NOISE_ROUNDS,
    )
    return [np.exp(trees.scores(each)[:, 0]) for each in inputs]


def _noise_centres(expected: Array, sizes: Array, noise: Array, domain: Domain) -> Array:
    """Return where to centre the noise, so that once it is cut at the bounds it has these means."""
    centres, (low, high) = expected.copy(), domain[:2]
    lowest, highest = expected + sizes * noise[0], expected + sizes * noise[-1]
    cut = np.flatnonzero((lowest < low) | (highest > high))
    for block in block_slices(len(cut), len(noise)):
        rows = cut[block]
        offsets = sizes[rows, None] * (noise - noise.mean())
        for _ in range(6):  # Newton's steps
            values = centres[rows, None] + offsets
            slopes = np.maximum(np.mean((low < values) & (values < high), axis=1), 1 / len(noise))
            centres[rows] += (expected[rows] - np.clip(values, low, high).mean(axis=1)) / slopes
    return centres
