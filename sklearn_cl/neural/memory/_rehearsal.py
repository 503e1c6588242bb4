"""``rehearsal``: training on fresh rows that are drawn from the moments of groups of old ones.

A drawn row's target is blended with the output of the net as it was before the call. If the classes
are new, rows are drawn from the call's own groups too, or the net would learn that every drawn row
is of an old class.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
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
from ._groups import Groups, Limits, Sample, group_rows, merge_to_limits, pool_with_nearest
from ._interface import Code, Context, ExtraRows, Forecast, NetMemory, NewRows, WeightedRows

# A group's class, count and weight.
_BOOKKEEPING_BYTES = 24
_MAX_ROWS_FOR_RISE = 1024
_LEAST_ROWS_FOR_BLURRED_ENDS = 10
# Rows are drawn for many steps at once, and up to this many from one reading of a group.
_MAX_POOL_VALUES = 2**22
_MAX_POOL_ROWS = 2**13
_MAX_ROWS_PER_READING = 8


@record("ranges")
@dataclass(frozen=True, eq=False)
class Ranges:
    """The values that each column has taken, within which drawn rows are kept."""

    low: Array
    high: Array
    is_two_valued: Array
    """Whether it has had nothing between the two, as an indicator has not."""

    @classmethod
    def of(cls, rows: Tensor) -> Self:
        ends = [rows.amin(dim=0), rows.amax(dim=0)]
        is_between = ((rows - ends[0]) * (ends[1] - rows)).amax(dim=0) > 0
        if len(rows) >= _LEAST_ROWS_FOR_BLURRED_ENDS:
            for i, side in enumerate((-1, 1)):
                # Take a value between the two outermost, which an outlier does not move.
                first, second, third = side * rows.topk(3, dim=0, largest=side > 0).values
                blurred = side * (second + torch.minimum(first - second, second - third) / 2)
                ends[i] = torch.where(is_between, blurred, ends[i])
        return cls(to_numpy(ends[0]), to_numpy(ends[1]), ~to_numpy(is_between))

    def joined(self, other: Self) -> Self:
        ends = np.array([self.low, self.high, other.low, other.high])
        low, high = ends.min(axis=0), ends.max(axis=0)
        are_same = ((ends == low) | (ends == high)).all(axis=0)
        return type(self)(low, high, self.is_two_valued & other.is_two_valued & are_same)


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
        if not (self.groups and self.ranges):
            return 0
        return sum(
            each.nbytes for each in (*vars(self.groups).values(), *vars(self.ranges).values())
        )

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

    def before_training(self, jacobian: Jacobian, context: Context) -> NetMemory:
        """Sum up the call's rows in groups, and decide whether old rows are to be drawn."""
        call, settings, inputs = context.call, context.settings, jacobian.inputs
        is_forced = settings.rehearsal != "auto"
        if inputs.are_tokens and is_forced:
            raise ValueError(
                "rehearsal=True draws rows of floats, but module takes integer tokens. Use "
                "replay_size, or rehearsal='auto'."
            )
        if group_width(call, context.network, inputs, settings) is None:
            return self
        old = self._in_columns_of(call, context.network)

        # Wide rows are drawn only when the classes shift. Until then, fewer of them are summed up.
        is_shifted = call.label_shift >= _tuned.MIN_SHIFT_FOR_WIDE_ROWS
        helps = is_forced or is_shifted or inputs.width <= _tuned.MAX_NARROW_WIDTH
        is_urgent = helps or not old.groups
        budget = _tuned.MAX_GROUPED_VALUES if is_urgent else _tuned.MAX_GROUPED_VALUES_IN_RESERVE
        sample = _sample_rows(call, inputs, old.target_units, budget)
        check_no_overflow(float(torch.linalg.vector_norm(sample.rows).square()))
        limits = Limits.of(settings, sample.rows.shape[1])
        new_groups, leftover = group_rows(sample, old.groups, limits, call.rng("groups"))

        # Gauss-Newton steps take their drawn rows through ``solver_rows``, and need no teacher.
        weight = old.groups.weights.sum() if old.groups and helps and settings.lam else 0.0
        n_solver_rows = (
            context.n_solver_rows if weight and context.penalty.relaxes_beside_extra_rows else 0
        )
        draws = weight and not n_solver_rows
        return _RehearsalInTraining(
            old.groups,
            old.ranges,
            old.n_targets,
            old.target_units,
            covered_share=float(weight / max(context.moments.weight, weight)) if draws else 0.0,
            n_solver_rows=n_solver_rows,
            effort=context.effort,
            new_groups=new_groups,
            new_ranges=Ranges.of(sample.rows),
            leftover=leftover,
            limits=limits,
            teacher=context.network.to_module(inputs.device) if draws else None,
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
        """Insert ``count`` columns that were zero on all old rows."""
        if not (self.groups and self.ranges and count):
            return self

        def wider(values: Array, fill: bool = False) -> Array:
            return np.insert(values, [place] * count, fill, axis=-1)

        old, ends = self.groups, self.ranges
        groups = replace(
            old,
            means=wider(old.means),
            variances=wider(old.variances),
            directions=wider(old.directions),
        )
        ranges = Ranges(wider(ends.low), wider(ends.high), wider(ends.is_two_valued, True))
        return replace(self, groups=groups, ranges=ranges)

    def _in_columns_of(self, call: Call, network: Network) -> Self:
        """Make room for late labels, and follow a change in a regressor's units."""
        n_targets, before, units = _count_targets(call), self.target_units, network.target_scaling
        wide = self._with_zeros(self.groups.width if self.groups else 0, n_targets - self.n_targets)
        memory = replace(wide, n_targets=n_targets, target_units=units)
        groups, ranges = memory.groups, memory.ranges
        if not (groups and ranges) or before.equals(units):
            return memory
        gain, offset = np.ones_like(ranges.low), np.zeros_like(ranges.low)
        with np.errstate(over="ignore", invalid="ignore"):
            gain[-n_targets:] = before.unit / units.unit
            offset[-n_targets:] = units.apply(np.asarray(before.shift))
            groups = replace(
                groups,
                means=groups.means * gain + offset,
                variances=groups.variances * gain**2,
                directions=groups.directions * gain,
            )
            low, high = ranges.low * gain + offset, ranges.high * gain + offset
            is_in_range = np.isfinite(groups.means**2 + groups.variances).all()
        ranges = replace(ranges, low=low, high=high)
        # Units move that far only once the old rows no longer count.
        return replace(memory, groups=groups if is_in_range else None, ranges=ranges)


@dataclass(frozen=True, eq=False, kw_only=True)
class _RehearsalInTraining(Rehearsal):
    """The memory during a call, with the call's own groups at hand. It is never stored."""

    covered_share: float
    n_solver_rows: int
    effort: float
    new_groups: Groups | None
    new_ranges: Ranges
    leftover: Sample
    """The call's rows that are too few for groups of their own, and are to join old ones."""
    limits: Limits
    teacher: FlatModule | None
    """The net as it was before the call."""

    @property
    def has_extra_rows(self) -> bool:
        return self.teacher is not None

    def extra_rows(self, context: Context, jacobian: Jacobian, code: Code) -> list[ExtraRows]:
        """Return a source of old rows and, if the classes have shifted, one of the call's own.

        With the first alone, the net would learn that a drawn row is of an old class. Beside the
        second, the old rows gain weight to match.
        """
        assert self.groups
        assert self.ranges
        call = context.call
        own = _tuned.OWN_DRAWN_WEIGHT * call.label_shift**2 * (not self.n_targets)
        own = own if self.new_groups and own > _tuned.MIN_OWN_DRAWN_WEIGHT else 0.0
        weight = context.settings.lam * (1 + own) * self.groups.weights.sum() / call.weight.sum()
        sampler = Sampler(self.groups, self.ranges, jacobian.inputs)
        sources = [_DrawnRows(self, sampler, jacobian, code, weight, context.n_old_outputs)]
        if self.new_groups and own:
            sampler = Sampler(self.new_groups, self.new_ranges, jacobian.inputs)
            sources.append(
                _DrawnRows(self, sampler, jacobian, code, own, 0, _tuned.OWN_DRAWN_SHARE)
            )
        return [source.deal for source in sources]

    def solver_rows(self, context: Context, jacobian: Jacobian) -> WeightedRows | None:
        # Hidden layers drift from where their curvature was taken. A linear net's stays exact.
        if not (
            self.n_solver_rows and self.groups and self.ranges and context.network.is_hidden.any()
        ):
            return None
        call, inputs = context.call, jacobian.inputs
        sampler = Sampler(self.groups, self.ranges, inputs)
        rows, _, weights = sampler.draw(self.n_solver_rows, call.rng("held"))
        x = rows[:, : inputs.width].reshape(self.n_solver_rows, *inputs.row_shape)
        share = (
            context.settings.lam
            * self.groups.weights.sum()
            / call.weight.sum()
            / self.n_solver_rows
        )
        with torch.no_grad():
            return WeightedRows(x, jacobian.module(x), inputs.as_tensor(weights * share))

    def measured_rise(self, context: Context, jacobian: Jacobian, code: Code) -> float | None:
        if not (self.teacher and self.groups and self.ranges):
            return None
        count = min(max(len(jacobian.weight), _tuned.DRAWN_ROWS_PER_STEP[0]), _MAX_ROWS_FOR_RISE)
        sampler = Sampler(self.groups, self.ranges, jacobian.inputs)
        total = self.groups.weights.sum()
        source = _DrawnRows(self, sampler, jacobian, code, total, context.n_old_outputs)
        x, targets, weight = source.draw(count, context.call.rng("rise"))
        with torch.no_grad():
            after, before = (jacobian.loss(f(x), targets) for f in (jacobian.module, self.teacher))
        return max(float((after - before) @ weight) / count, 0.0)

    def with_rows(self, new: NewRows, context: Context) -> Rehearsal:
        parts = [pool_with_nearest(self.groups, self.leftover, self.limits)] if self.groups else []
        parts += [self.new_groups] if self.new_groups else []
        if not parts:
            return Rehearsal()
        groups = merge_to_limits(Groups.joined(parts, self.limits.rank), self.limits)
        ranges = self.new_ranges
        ranges = ranges.joined(self.ranges) if self.groups and self.ranges else ranges
        return Rehearsal(groups, ranges, self.n_targets, self.target_units)


def group_width(
    call: Call, network: Network, inputs: DeviceRows, settings: NetSettings
) -> int | None:
    """Return the width of the rows that would be grouped, or None if none would."""
    n_targets = _count_targets(call)
    # A few directions say little of wide rows, which are worth drawing only for new classes.
    limit = _tuned.MAX_NARROW_WIDTH if n_targets else _tuned.MAX_REHEARSED_WIDTH
    may_help = inputs.width <= limit and not (inputs.are_tokens or network.codes_classes_by_sign)
    return inputs.width + n_targets if may_help or settings.rehearsal != "auto" else None


def _count_targets(call: Call) -> int:
    """Return the number of columns that targets add to a grouped row, which is 0 for classes."""
    return call.targets.shape[1] if call.targets.ndim == 2 else 0


def _sample_rows(call: Call, inputs: DeviceRows, units: Scaling, max_values: int) -> Sample:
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
        rows = torch.cat([rows, inputs.as_tensor(units.apply(call.targets[kept]))], dim=1)
    return Sample(rows, weight * (totals / np.bincount(classes, weight)[classes]), classes)


# Drawing fresh rows from groups, on the training device.


@dataclass(eq=False)
class _DrawnRows:
    """Gives a sampler's rows their targets and weights, and deals them out to batches."""

    memory: _RehearsalInTraining
    sampler: "Sampler"
    jacobian: Jacobian
    code: Code
    weight: float
    """That of all the rows that the groups stand for."""
    n_taught_outputs: int
    """How many of the first outputs the teacher has a say in."""
    batch_factor: float = 1.0
    _pool: WeightedRows | None = None
    _n_used: int = 0

    def deal(self, n_batches: int, n_rows: int, rng: np.random.Generator) -> Iterator[WeightedRows]:
        """Yield rows for each batch of an epoch, from a pool that is redrawn when it runs out."""
        count = round(self.batch_factor * np.clip(n_rows / n_batches, *_tuned.DRAWN_ROWS_PER_STEP))
        max_size = min(_MAX_POOL_VALUES // self.sampler.groups.width, _MAX_POOL_ROWS)
        for _ in range(n_batches):
            size = 0 if self._pool is None else len(self._pool.weight)
            if self._pool is None or self._n_used + count > size:
                # The pool starts small, as a short run needs no more.
                size = max(min(4 * max(size, count), max_size) // count, 1) * count
                self._pool, self._n_used = self.draw(size, rng), 0
            x, targets, weight = (each[self._n_used : self._n_used + count] for each in self._pool)
            self._n_used += count
            yield WeightedRows(x, targets, weight / count)

    def draw(self, count: int, rng: np.random.Generator) -> WeightedRows:
        """Return ``count`` fresh rows, whose mean weight is ``weight``."""
        memory, inputs = self.memory, self.jacobian.inputs
        rows, groups, weights = self.sampler.draw(count, rng)
        x = rows[:, : inputs.width].reshape(count, *inputs.row_shape)
        if memory.n_targets:  # coding is linear, so the codes of 0 and 1 give all others
            ends = memory.target_units.invert(np.repeat([[0.0], [1.0]], memory.n_targets, axis=1))
            zero, one = inputs.as_tensor(self.code(ends))
            targets = zero + (one - zero) * rows[:, inputs.width :]
            say = _tuned.TEACHER_SHARE_OF_VALUES
        else:
            targets = inputs.as_tensor(self.code(self.sampler.groups.classes[groups]))
            say = _tuned.TEACHER_SHARE_OF_CLASSES

        # A group is too coarse to label its rows well, so the net that knew them has a say. In a
        # small call it has more, or the groups' errors would add up over many such.
        if self.n_taught_outputs and memory.teacher:
            with torch.no_grad():
                outputs = memory.teacher.infer(x)[:, : self.n_taught_outputs]
            if (taught := self.jacobian.loss.implied_targets(outputs)) is not None:
                targets[:, : self.n_taught_outputs].lerp_(taught, 1 - (1 - say) * memory.effort)
        return WeightedRows(x, targets, inputs.as_tensor(weights * self.weight))


class Sampler:
    """Draws from a Gaussian for each group, and makes the values ones that the columns can have."""

    def __init__(self, groups: Groups, ranges: Ranges, inputs: DeviceRows) -> None:
        self.groups, self._inputs = groups, inputs
        place, directions = inputs.as_tensor, groups.directions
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
        # Groups are read at even marks along their odds, and each reading gives several rows.
        each = min(-(-count // len(self.groups)), _MAX_ROWS_PER_READING)
        n_readings = -(-count // each)
        marks = (np.arange(n_readings) + rng.random()) / n_readings
        read = np.searchsorted(np.cumsum(self._odds)[:-1], marks, side="right")
        index, rank = self._sent(read), self._directions.shape[1]
        scores = self._random(rng.standard_normal, n_readings, each, rank) * self._spread
        means, directions = (v.index_select(0, index) for v in (self._means, self._directions))
        rows = torch.baddbmm(means[:, None], scores, directions)
        if self._noise is not None:
            noise = self._random(rng.standard_normal, *rows.shape)
            rows.addcmul_(self._noise.index_select(0, index)[:, None], noise)
        order = rng.permutation(n_readings * each)[:count]
        rows = rows.flatten(0, 1).index_select(0, self._sent(order))
        rows.clamp_(min=self._low).clamp_(max=self._high)
        if len(self._coins):  # a two-valued column takes the higher value by chance
            low, high = self._low[self._coins], self._high[self._coins]
            thresholds = low + (high - low) * self._random(rng.random, count, len(self._coins))
            rows[:, self._coins] = torch.where(rows[:, self._coins] > thresholds, high, low)
        return rows, read[order // each], self._weights[read[order // each]]

    def _random(self, draw: Callable[..., Array], *shape: int) -> Tensor:
        """numpy draws, so that every device gets the same numbers."""
        return self._sent(draw(shape, dtype=np.float32)).to(self._means.dtype)

    def _sent(self, values: Array) -> Tensor:
        return send(torch.from_numpy(values), self._inputs.device)
