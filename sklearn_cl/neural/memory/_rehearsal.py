"""``rehearsal``: training on fresh rows that are drawn from the moments of groups of old ones.

A drawn row's target is blended with the output of the net as it was before the call. If the classes
are new, rows are drawn from the call's own groups too, or the net would learn that every drawn row
is of an old class.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..._core.backend import Call
from ..._core.checks import check_no_overflow
from ..._core.rows import turns_within
from ..._storage import record
from ..._typing import Array
from .. import _tuned
from .._derivatives import Jacobian
from .._devices import send, to_numpy, to_tensor
from .._flat_module import FlatModule, Layer
from .._network import Network
from .._rows import DeviceRows, Scaling
from .._settings import NetSettings
from ._groups import Groups, Limits, Sample, fed, grouped, within
from ._interface import Context, ExtraRows, Forecast, NetMemory, NewRows, Rows

# The values that each column has taken, within which drawn rows are kept.

_LEAST_ROWS = 10


@record("ranges")
@dataclass(frozen=True, eq=False)
class Ranges:
    low: Array
    high: Array
    is_two_valued: Array
    """Whether it has had nothing between the two, as an indicator has not."""

    @classmethod
    def of(cls, rows: Tensor) -> Self:
        low, high = rows.amin(dim=0), rows.amax(dim=0)
        is_between = ((rows - low) * (high - rows)).amax(dim=0) > 0
        if len(rows) >= _LEAST_ROWS:
            low, high = (
                torch.where(is_between, _end(rows, s), e) for s, e in ((-1, low), (1, high))
            )
        return cls(to_numpy(low), to_numpy(high), ~to_numpy(is_between))

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in vars(self).values())

    def joined(self, other: Self) -> Self:
        ends = np.array([self.low, self.high, other.low, other.high])
        low, high = ends.min(axis=0), ends.max(axis=0)
        are_same = ((ends == low) | (ends == high)).all(axis=0)
        return type(self)(low, high, self.is_two_valued & other.is_two_valued & are_same)

    def with_zeros(self, place: int, count: int) -> Self:
        low, high = (np.insert(ends, [place] * count, 0) for ends in (self.low, self.high))
        return type(self)(low, high, np.insert(self.is_two_valued, [place] * count, True))


def _end(rows: Tensor, side: int) -> Tensor:
    """Return a value between the two outermost, which an outlier does not move."""
    first, second, third = side * rows.topk(3, dim=0, largest=side > 0).values
    return side * (second + torch.minimum(first - second, second - third) / 2)


# Drawing fresh rows from groups, on the training device.

# Rows are drawn for many steps at once, and up to this many from one reading of a group.
_MAX_POOL_VALUES = 2**22
_MAX_POOL_ROWS = 2**13
_MAX_ROWS_PER_READING = 8


class Sampler:
    """Draws from a Gaussian for each group, and makes the values ones that the columns can have."""

    def __init__(self, groups: Groups, ranges: Ranges, inputs: DeviceRows) -> None:
        self.groups, self._inputs = groups, inputs
        place, directions = inputs.alongside, groups.directions
        is_bare = ~directions[:, 0].any(axis=1)
        is_narrow = inputs.width <= _tuned.MAX_NARROW_WIDTH
        if not is_narrow and is_bare.any() and not is_bare.all():
            # A small class takes the shape of its nearest neighbour.
            donors, directions = groups[~is_bare], directions.copy()
            directions[is_bare] = donors.directions[donors.nearest(groups.means[is_bare], None)[0]]
        is_coin = ranges.is_two_valued & (ranges.low < ranges.high)
        # Independent noise in many columns, such as pixels, would give a drawn row away.
        self._noise, self._spread = None, _tuned.SPREAD_WITHOUT_NOISE
        if is_narrow or is_bare.all():
            left = groups.variances - np.einsum("gkj,gkj->gj", directions, directions)
            self._noise, self._spread = place(np.sqrt(np.maximum(left, 0)) * ~is_coin), 1.0
        self._means, self._directions = place(groups.means), place(directions)
        self._low, self._high = place(ranges.low), place(ranges.high)
        self._coins = to_tensor(np.flatnonzero(is_coin), inputs.device)
        # Light groups, such as a rare class's, come more often than their weight asks.
        shares = groups.weights / groups.weights.sum()
        self._odds = np.sqrt(shares) / np.sqrt(shares).sum()
        self._weights = shares / self._odds

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Array, Array]:
        """Return rows, their groups, and weights with a mean of about 1."""
        each = min(-(-count // len(self.groups)), _MAX_ROWS_PER_READING)
        n_readings = -(-count // each)
        marks = (np.arange(n_readings) + rng.random()) / n_readings
        read = np.searchsorted(np.cumsum(self._odds)[:-1], marks, side="right")
        index, rank = self._sent(read), self._directions.shape[1]
        scores = self._random(rng.standard_normal, n_readings, each, rank) * self._spread
        means, directions = (v.index_select(0, index) for v in (self._means, self._directions))
        rows = torch.baddbmm(means[:, None], scores, directions)
        if self._noise is not None:
            rows.addcmul_(
                self._noise.index_select(0, index)[:, None],
                self._random(rng.standard_normal, *rows.shape),
            )
        order = rng.permutation(n_readings * each)[:count]
        rows = rows.flatten(0, 1).index_select(0, self._sent(order))
        rows.clamp_(min=self._low).clamp_(max=self._high)
        if len(self._coins):
            low, high = self._low[self._coins], self._high[self._coins]
            thresholds = low + (high - low) * self._random(rng.random, count, len(self._coins))
            rows[:, self._coins] = torch.where(rows[:, self._coins] > thresholds, high, low)
        return rows, read[order // each], self._weights[read[order // each]]

    def _random(self, draw: Callable[..., Array], *shape: int) -> Tensor:
        """numpy draws, so that every device gets the same numbers."""
        return self._sent(draw(shape, dtype=np.float32)).to(self._means.dtype)

    def _sent(self, values: Array) -> Tensor:
        return send(torch.from_numpy(values), self._inputs.device)


Draw = Callable[[int, np.random.Generator], Rows]
"""Returns so many rows, whose mean weight is that of all the rows that they stand for."""


@dataclass(eq=False)
class _Pool:
    draw: Draw
    max_rows: int
    rows: Rows | None = None
    n_used: int = 0

    def take(self, count: int, rng: np.random.Generator) -> Rows:
        size = 0 if self.rows is None else len(self.rows.weight)
        if self.rows is None or self.n_used + count > size:  # a short run needs only a small pool
            size = max(min(4 * max(size, count), self.max_rows) // count, 1) * count
            self.rows, self.n_used = self.draw(size, rng), 0
        self.n_used += count
        inputs, targets, weight = (each[self.n_used - count : self.n_used] for each in self.rows)
        return Rows(inputs, targets, weight / count)


def dealers(draws: Sequence[tuple[Draw, float]], width: int) -> list[Callable[..., Iterator[Rows]]]:
    """Return a source of extra rows for each draw, with the size of its batches as a factor."""
    max_rows = min(_MAX_POOL_VALUES // width, _MAX_POOL_ROWS)
    return [partial(_dealt, _Pool(draw, max_rows), factor) for draw, factor in draws]


def _dealt(
    pool: _Pool, factor: float, n_batches: int, n_rows: int, rng: np.random.Generator
) -> Iterator[Rows]:
    count = round(factor * np.clip(n_rows / n_batches, *_tuned.DRAWN_ROWS_PER_STEP))
    return (pool.take(count, rng) for _ in range(n_batches))


# The memory

# A group's class, count and weight.
_BOOKKEEPING_BYTES = 24
_MAX_ROWS_FOR_RISE = 1024


@record("net.rehearsal")
@dataclass(frozen=True, eq=False)
class Rehearsal(NetMemory):
    """Keeps the moments of groups of neighbouring rows, and trains on rows drawn from them.

    A row is as the net takes it. Targets that are not classes follow as further columns.
    """

    groups: Groups | None = None
    ranges: Ranges | None = None
    n_targets: int = 0
    target_units: Scaling = field(default_factory=Scaling)

    @classmethod
    def is_wanted(cls, settings: NetSettings, penalty: Any) -> bool:
        if settings.rehearsal != "auto":
            return bool(settings.rehearsal)
        is_default = penalty.relaxes_beside_extra_rows and settings.damping == "auto"
        has_room = not settings.replay_size and settings.max_groups > 0
        return is_default and has_room and not settings.needs_fixed_objective

    @property
    def nbytes(self) -> int:
        return self.groups.nbytes + self.ranges.nbytes if self.groups and self.ranges else 0

    def decayed(self, factor: float) -> Self:
        if not self.groups:
            return self
        groups = replace(self.groups, weights=self.groups.weights * factor)
        is_left = groups.weights > _tuned.NEGLIGIBLE_GROUP_SHARE * self.groups.weights.max()
        if not is_left.any():
            return type(self)()
        return replace(self, groups=groups if is_left.all() else groups[is_left])

    def widened(self, first: Layer, count: int, *, is_last: bool) -> Self:
        return self._with_zeros(first.n_inputs, count)

    def previewed(self, jacobian: Jacobian, context: Context) -> NetMemory:
        call, settings, inputs = context.call, context.settings, jacobian.inputs
        if inputs.are_tokens and settings.rehearsal != "auto":
            raise ValueError(
                "rehearsal=True draws rows of floats, but module takes integer tokens. Use "
                "replay_size, or rehearsal='auto'."
            )
        if settings.rehearsal == "auto" and not _may_help(call, context.network, inputs):
            return self
        self = self._suiting(call, context.network)
        is_shifted = call.label_shift >= _tuned.MIN_SHIFT_FOR_WIDE_ROWS
        helps = inputs.width <= _tuned.MAX_NARROW_WIDTH or is_shifted
        is_urgent = helps or not self.groups or settings.rehearsal != "auto"
        budget = _tuned.MAX_GROUPED_VALUES if is_urgent else _tuned.MAX_GROUPED_VALUES_IN_RESERVE
        sample = _sample(call, inputs, self.target_units, budget)
        check_no_overflow(float(torch.linalg.vector_norm(sample.rows).square()))
        limits = Limits.of(settings, sample.rows.shape[1])
        coming, few = grouped(sample, self.groups, limits, call.rng("groups"))
        is_needed = (helps or settings.rehearsal != "auto") and settings.lam
        weight = self.groups.weights.sum() if self.groups and is_needed else 0.0
        n_held = context.n_held_rows if weight and context.penalty.relaxes_beside_extra_rows else 0
        weight = 0.0 if n_held else weight
        return _Rehearsing(
            self.groups,
            self.ranges,
            self.n_targets,
            self.target_units,
            old_share=float(weight and weight / max(context.moments.weight, weight)),
            n_held=n_held,
            effort=context.effort,
            coming=coming,
            coming_ranges=Ranges.of(sample.rows),
            few=few,
            limits=limits,
            teacher=context.network.to_module(inputs.device) if weight else None,
        )

    def projected_bytes(self, forecast: Forecast, settings: NetSettings) -> int:
        if forecast.group_width is None:
            return self.nbytes
        limits, call_size = Limits.of(settings, forecast.group_width), forecast.call_size
        n_rows = call_size.n_rows + (round(self.groups.counts.sum()) if self.groups else 0)
        n_groups = min(n_rows // _tuned.MIN_ROWS_OF_CLASS, limits.max_groups)
        row_bytes = forecast.group_width * np.dtype(forecast.dtype).itemsize
        of_groups = n_groups * ((limits.rank + 2) * row_bytes + _BOOKKEEPING_BYTES)
        return of_groups and of_groups + 2 * row_bytes + forecast.group_width

    def _with_zeros(self, place: int, count: int) -> Self:
        if not (self.groups and self.ranges and count):
            return self
        groups, ranges = self.groups.with_zeros(place, count), self.ranges.with_zeros(place, count)
        return replace(self, groups=groups, ranges=ranges)

    def _suiting(self, call: Call, network: Network) -> Self:
        """Make room for late labels, and follow a change in a regressor's units."""
        n_targets, old, units = _count_targets(call), self.target_units, network.target_scaling
        self = self._with_zeros(self.groups.width if self.groups else 0, n_targets - self.n_targets)
        self = replace(self, n_targets=n_targets, target_units=units)
        if not (self.groups and self.ranges) or old.equals(units):
            return self
        groups, ranges = self.groups, self.ranges
        gain, offset = np.ones_like(ranges.low), np.zeros_like(ranges.low)
        with np.errstate(over="ignore", invalid="ignore"):
            gain[-n_targets:], offset[-n_targets:] = (
                old.unit / units.unit,
                units.apply(np.asarray(old.shift)),
            )
            groups = replace(
                groups,
                means=groups.means * gain + offset,
                variances=groups.variances * gain**2,
                directions=groups.directions * gain,
            )
            ranges = replace(
                ranges, low=ranges.low * gain + offset, high=ranges.high * gain + offset
            )
            is_in_range = np.isfinite(groups.means**2 + groups.variances).all()
        # Units move that far only once the old rows no longer count.
        return replace(self, groups=groups if is_in_range else None, ranges=ranges)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Rehearsing(Rehearsal):
    """The memory during a call, with the call's own groups at hand. It is never stored."""

    old_share: float = 0.0
    n_held: int
    effort: float
    coming: Groups | None
    coming_ranges: Ranges
    few: Sample
    limits: Limits
    teacher: FlatModule | None
    """The net as it was before the call."""

    @property
    def has_extra_rows(self) -> bool:
        return self.teacher is not None

    @property
    def covered_share(self) -> float:
        return self.old_share

    def extra_rows(
        self, context: Context, jacobian: Jacobian, code: Callable[[Array], Array]
    ) -> list[ExtraRows]:
        """Only old classes being drawn, the net would learn that a drawn row is of an old class.

        So the call's own classes are drawn too, and the old rows gain weight to match.
        """
        assert self.groups
        call, inputs = context.call, jacobian.inputs
        own = _tuned.OWN_DRAWN_WEIGHT * call.label_shift**2 * (not self.n_targets)
        own = own if self.coming and own > _tuned.MIN_OWN_DRAWN_WEIGHT else 0.0
        weight = context.settings.lam * (1 + own) * self.groups.weights.sum() / call.weight.sum()
        draws = [(partial(self._old_rows(context, jacobian, code), weight), 1.0)]
        if self.coming and own:
            sampler = Sampler(self.coming, self.coming_ranges, inputs)
            draws.append((partial(self._drawn, sampler, inputs, code, own), _tuned.OWN_DRAWN_SHARE))
        return dealers(draws, self.groups.width)

    def held_rows(self, context: Context, jacobian: Jacobian) -> Rows | None:
        """Hidden layers drift from where their curvature was taken. A linear net's stays exact."""
        if not (self.n_held and self.groups and self.ranges and context.network.is_hidden.any()):
            return None
        call, inputs = context.call, jacobian.inputs
        sampler = Sampler(self.groups, self.ranges, inputs)
        rows, _, weights = sampler.draw(self.n_held, call.rng("held"))
        x = rows[:, : inputs.width].reshape(self.n_held, *inputs.row_shape)
        share = context.settings.lam * self.groups.weights.sum() / call.weight.sum() / self.n_held
        with torch.no_grad():
            return Rows(x, jacobian.module(x), inputs.alongside(weights * share))

    def measured_rise(
        self, context: Context, jacobian: Jacobian, code: Callable[[Array], Array]
    ) -> float | None:
        if self.teacher is None or not self.groups:
            return None
        count = min(max(len(jacobian.weight), _tuned.DRAWN_ROWS_PER_STEP[0]), _MAX_ROWS_FOR_RISE)
        draw = self._old_rows(context, jacobian, code)
        x, targets, weight = draw(self.groups.weights.sum(), count, context.call.rng("rise"))
        with torch.no_grad():
            after, before = (jacobian.loss(f(x), targets) for f in (jacobian.module, self.teacher))
        return max(float((after - before) @ weight) / count, 0.0)

    def with_rows(self, new: NewRows, context: Context) -> Rehearsal:
        parts = [fed(self.groups, self.few, self.limits)] if self.groups else []
        parts += [self.coming] if self.coming else []
        if not parts:
            return Rehearsal()
        groups = within(Groups.joined(parts, self.limits.rank), self.limits)
        ranges = self.coming_ranges
        ranges = ranges.joined(self.ranges) if self.groups and self.ranges else ranges
        return Rehearsal(groups, ranges, self.n_targets, self.target_units)

    def _old_rows(
        self, context: Context, jacobian: Jacobian, code: Callable[[Array], Array]
    ) -> Callable[[float, int, np.random.Generator], Rows]:
        """A group is too coarse to label its rows well, so the net that knew them has a say."""
        teacher, n_old = self.teacher, context.n_old_outputs
        assert self.groups
        assert self.ranges
        assert teacher is not None
        sampler = Sampler(self.groups, self.ranges, jacobian.inputs)
        say = _tuned.TEACHER_SHARE_OF_VALUES if self.n_targets else _tuned.TEACHER_SHARE_OF_CLASSES
        say = 1 - (1 - say) * self.effort  # or the groups' errors add up over many small calls

        def draw(weight: float, count: int, rng: np.random.Generator) -> Rows:
            rows = self._drawn(sampler, jacobian.inputs, code, weight, count, rng)
            if n_old:
                with torch.no_grad():
                    outputs = teacher.infer(rows.inputs)[:, :n_old]
                if (taught := jacobian.loss.implied_targets(outputs)) is not None:
                    rows.targets[:, :n_old].lerp_(taught, say)
            return rows

        return draw

    def _drawn(
        self,
        sampler: Sampler,
        inputs: DeviceRows,
        code: Callable[[Array], Array],
        weight: float,
        count: int,
        rng: np.random.Generator,
    ) -> Rows:
        rows, groups, weights = sampler.draw(count, rng)
        if self.n_targets:
            ends = self.target_units.invert(np.repeat([[0.0], [1.0]], self.n_targets, axis=1))
            zero, one = inputs.alongside(code(ends))
            targets = zero + (one - zero) * rows[:, inputs.width :]
        else:
            targets = inputs.alongside(code(sampler.groups.classes[groups]))
        x = rows[:, : inputs.width].reshape(count, *inputs.row_shape)
        return Rows(x, targets, inputs.alongside(weights * weight))


def group_width(
    call: Call, network: Network, inputs: DeviceRows, settings: NetSettings
) -> int | None:
    """Return the width of the rows that would be grouped, or None if none would."""
    is_on = settings.rehearsal != "auto" or _may_help(call, network, inputs)
    return inputs.width + _count_targets(call) if is_on else None


def _may_help(call: Call, network: Network, inputs: DeviceRows) -> bool:
    """A few directions say little of wide rows, which are worth drawing only for new classes."""
    limit = _tuned.MAX_NARROW_WIDTH if _count_targets(call) else _tuned.MAX_REHEARSED_WIDTH
    is_fit = not (inputs.are_tokens or network.codes_classes_by_sign)
    return is_fit and inputs.width <= limit


def _count_targets(call: Call) -> int:
    return call.targets.shape[1] if call.targets.ndim == 2 else 0


def _sample(call: Call, inputs: DeviceRows, units: Scaling, max_values: int) -> Sample:
    """Thin the large classes of a large call. Its rows come in random order."""
    has_classes = not _count_targets(call)
    classes = call.targets if has_classes else np.zeros(len(call.rows), np.intp)
    most = max_values // inputs.width // len(np.unique(classes))
    most = max(most, _tuned.MAX_DIRECTIONS * _tuned.ROWS_PER_DIRECTION)
    kept = np.flatnonzero(turns_within(classes) < most)
    totals = np.bincount(classes, call.weight)[classes[kept]]
    classes, weight = classes[kept], call.weight[kept]
    rows: Tensor = inputs.take(kept).flatten(1)
    if not has_classes:
        rows = torch.cat([rows, inputs.alongside(units.apply(call.targets[kept]))], dim=1)
    return Sample(rows, weight * (totals / np.bincount(classes, weight)[classes]), classes)
