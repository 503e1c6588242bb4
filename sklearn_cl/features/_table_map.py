"""The random map from a table's inputs to its features.

Chance events, such as the weather, hit all rows of a day alike, and a flexible curve through them
would swing wildly in the next month. So a clock's trend, months, season and single days each add a
term, and do not interact with other columns. The same holds for a column that repeats the day of
the month.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._core.hashing import Draws, key_of, normal_rows
from .._typing import Array
from ..reading import TEXT
from . import _tuned
from ._columns import ADDITIVE_PARTS, Column, Inputs, Levels, additive_inputs
from ._text import projected
from ._tuned import FAMILIES, LINE_TAIL, STEP_SLOPE, WAVE_TAIL, Family

# Which inputs each table feature looks at. It follows from the seed and the first columns.

Source = tuple[str, str]
"""A column's name, and the name of one of its numeric parts or else its kind."""


@dataclass(frozen=True, eq=False)
class Layout:
    """The features come in this order: linear ones ("lines"), each family, each text column's."""

    seed: int
    sources: dict[Source, int]
    """The first call's, each with its row in ``reach``. One more row stands for all late ones."""
    own_lines: list[Array]
    n_lines: int
    spare_lines: Array
    """For gaps and late columns."""
    family_sizes: list[int]
    reach: Array
    """The frequency with which each source enters each wave."""
    phase: Array
    text_sizes: dict[str, int]

    @property
    def n_features(self) -> int:
        return self.n_lines + sum(self.family_sizes) + sum(self.text_sizes.values())

    def reach_of(self, source: Source) -> Array:
        if source in self.sources:
            return self.reach[self.sources[source]]
        draws, n_waves = Draws(self.seed, "late", *source), len(self.phase)
        if source[1] in ADDITIVE_PARTS:
            return np.zeros(n_waves)
        return self.reach[-1] * draws.signs(n_waves) * (draws.uniform(n_waves) < _tuned.LATE_ODDS)

    def lines_of(self, source: Source) -> Array:
        return self.own_lines[self.sources[source]] if source in self.sources else self.spare_lines

    def families(self) -> Array:
        """Return each feature's family, counting lines and text as two more."""
        sizes = [self.n_lines, *self.family_sizes, sum(self.text_sizes.values())]
        return np.unique(np.repeat(np.arange(len(sizes)), sizes), return_inverse=True)[1]

    def dependence(self) -> Array:
        """Return the share by which each feature depends on each source."""
        shares = np.zeros((self.n_features, len(self.reach)), np.float32)
        for source, lines in enumerate([*self.own_lines, self.spare_lines]):
            shares[lines, source] = 1
        feature, wave = self.n_lines, 0
        for family, size in zip(FAMILIES, self.family_sizes, strict=True):
            for _ in range(family.n_waves):
                squares = self.reach[:, wave : wave + size].T ** 2
                shares[feature : feature + size] += squares / _totals(squares)
                wave += size
            feature += size
        for name, size in self.text_sizes.items():
            shares[feature : feature + size, self.sources[name, TEXT]] = 1
            feature += size
        return shares / _totals(shares)


def sources_of(column: Column) -> list[Source]:
    return [(str(column.name), part) for part in column.parts or [column.kind]]


def layout_of(columns: tuple[Column, ...], n_features: int, seed: int) -> Layout:
    first = sorted((c for c in columns if not c.is_late), key=lambda column: str(column.name))
    sizes = tuple(
        (source, ADDITIVE_PARTS.get(source[1], 1) if column.parts else _tuned.CATEGORY_LINES)
        for column in first
        for source in sources_of(column)
    )
    return _layout(sizes, n_features, seed)


@lru_cache(maxsize=2)
def _layout(line_sizes: tuple[tuple[Source, int], ...], n_features: int, seed: int) -> Layout:
    sources = {source: row for row, (source, _) in enumerate(line_sizes)}
    most = int(n_features * _tuned.MAX_SHARE_OF_LINES)
    wanted = np.array([size for _, size in line_sizes], int)
    # The largest give way first. Only if one each is still too many do sources share lines.
    cap = max(c for c in range(wanted.max(initial=0) + 1) if wanted.clip(0, c).sum() <= most)
    ends = np.cumsum([0, *wanted.clip(0, max(cap, 1))])
    n_own = min(int(ends[-1]), most)
    n_lines = n_own + max(int(n_features * _tuned.SHARE_OF_SPARE_LINES), 1)
    own_lines = [np.arange(*ends[i : i + 2]) % (n_own or 1) for i in sources.values()]

    waved = [row for (_, part), row in sources.items() if part not in ADDITIVE_PARTS]
    texts = [name for name, part in sources if part == TEXT]
    share = _tuned.TEXT_SHARE_ALONE if len(texts) == len(sources) else _tuned.TEXT_SHARE
    text_sizes = {name: int((n_features - n_lines) * share / len(texts)) for name in texts}
    n_waved = n_features - n_lines - sum(text_sizes.values())
    fading = min(1, _tuned.NARROW_TABLE / max(len(waved), 1))
    is_interaction = [family.n_waves > 1 or family.n_columns == 2 for family in FAMILIES]
    shares = np.cumsum([0, *([f.share for f in FAMILIES] * np.where(is_interaction, fading, 1))])
    sizes = np.diff(np.round(shares / shares[-1] * n_waved).astype(int)).tolist()

    draws = Draws(seed, "layout")
    waves = [
        _waves(family, size, len(waved), draws)
        for family, size in zip(FAMILIES, sizes, strict=True)
        for _ in range(family.n_waves)
    ]
    of_waved, phase = (np.hstack(each) for each in zip(*waves, strict=True))
    reach = np.zeros((len(sources) + 1, len(phase)))
    reach[[*waved, -1]] = of_waved
    spare = np.arange(n_own, n_lines)
    return Layout(seed, sources, own_lines, n_lines, spare, sizes, reach, phase, text_sizes)


def _waves(family: Family, count: int, n_sources: int, draws: Draws) -> tuple[Array, Array]:
    if family.n_columns is None:
        reach = draws.normal(n_sources + 1, count)
        # With one or two sources, their length may be tiny, and would blow up that of late ones.
        reach /= np.linalg.norm(reach[:-1], axis=0) if n_sources > 2 else max(n_sources, 1) ** 0.5
    else:
        reach = np.zeros((n_sources + 1, count))
        for _ in range(family.n_columns):
            # Dealt evenly, so that no source is left out by chance.
            width = max(n_sources, 1)
            rows = draws.permutation(width)[draws.permutation(count) % width]
            rows[draws.uniform(count) < _tuned.VACANT_SHARE] = n_sources
            sizes = draws.normal(1, count)[0] / family.n_columns**0.5
            reach[rows, np.arange(count)] = np.sign(sizes) if family.n_columns == 1 else sizes
    phase = draws.uniform(count, -np.pi, np.pi)
    if family.lift is not None:  # a vacant step is 1 until a late column comes
        phase[reach[-1] != 0] *= np.arccos(1 / _tuned.STEP_SLOPE) / np.pi
    return reach * np.exp(draws.uniform(count, *np.log(family.frequencies))), phase


def _totals(values: Array) -> Array:
    totals = values.sum(axis=1, keepdims=True)
    return np.where(totals > 0, totals, 1)


# Computing the table features g(W·z + b), with each row of W drawn from a hash of its name.

# Small enough for the waves of a block, and the rows of W that it needs, to take tens of MB.
_BLOCK_ROWS = 512
_MAX_LEVELS_AT_ONCE = 512


class _Indicators(NamedTuple):
    """Inputs of 0 or 1, of which at most one is 1 in each row."""

    source: Source
    role: str
    levels: Levels
    lines: Array


class TableMap:
    """The features of one table."""

    def __init__(
        self,
        layout: Layout,
        inputs: Iterable[tuple[Column, Inputs]],
        n_rows: int,
        *,
        knows_range: bool,
    ) -> None:
        self._layout, self._n_rows = layout, n_rows
        self._indicators: list[_Indicators] = []
        self._texts: list[tuple[Source, Levels]] = []
        sources: list[Source] = []
        numbers, low, high = [np.empty((n_rows, 0))], list[float](), list[float]()
        for column, (values, words, is_marked) in inputs:
            of_column = sources_of(column)
            source = min(of_column, key=lambda each: each[1] in ADDITIVE_PARTS)
            if is_marked.any():
                marks = Levels(is_marked - 1, [""])
                self._indicators.append(_Indicators(source, "mark", marks, layout.spare_lines))
            if words is not None and column.kind == TEXT:
                self._texts.append((source, words))
            elif words is not None:
                lines = layout.spare_lines if column.parts else layout.lines_of(source)
                self._indicators.append(_Indicators(source, "word", words, lines))
            if column.low:
                sources += of_column
                numbers.append(values)
                low += column.low
                high += column.high
        # In the order of their names, so that the order of the columns does not show in rounding.
        order = sorted(range(len(sources)), key=sources.__getitem__)
        self._indicators.sort(key=lambda each: (each.source, each.role))
        self._numbers, sources = np.hstack(numbers)[:, order], [sources[i] for i in order]
        if not knows_range:
            low, high = [-np.inf] * len(order), [np.inf] * len(order)
        self._range = np.array([low, high])[:, order]
        self._reach = np.array([*map(layout.reach_of, sources)]).reshape(
            len(sources), len(layout.phase)
        )
        self._parts = [part for _, part in sources]
        nothing = sparse.csr_array((0, layout.n_lines))
        self._line_weights = sparse.vstack([nothing, *map(self._to_lines, sources)], format="csr")

    def features(self) -> Array:
        features = np.empty((self._n_rows, self._layout.n_features))
        for start in range(0, self._n_rows, _BLOCK_ROWS):
            self._fill(features[start : start + _BLOCK_ROWS], slice(start, start + _BLOCK_ROWS))
        return features

    def _fill(self, features: Array, rows: slice) -> None:
        layout, numbers = self._layout, self._numbers[rows]
        # Nothing is known of a wave beyond the range learned, so it keeps its last value there.
        inside = np.clip(numbers, *self._range)
        angles = np.nan_to_num(_softened(inside, WAVE_TAIL)) @ self._reach
        angles += layout.phase
        lines = self._linear_inputs(numbers, inside) @ self._line_weights
        for sums in self._sums_of_indicators(rows):
            lines += sums[:, : layout.n_lines]
            angles += sums[:, layout.n_lines :]
        of_texts = self._add_texts(rows, lines, angles)

        features[:, : layout.n_lines] = lines
        # The angles are exact enough for their rounding not to depend on the other rows.
        waves, wave, place = np.cos(angles.astype(np.float32)), 0, layout.n_lines
        for family, size in zip(FAMILIES, layout.family_sizes, strict=True):
            product = np.ones((len(features), size), np.float32)
            for _ in range(family.n_waves):
                product *= _shaped(waves[:, wave : wave + size], family.lift)
                wave += size
            features[:, place : place + size] = product
            place += size
        for name, size in layout.text_sizes.items():
            features[:, place : place + size] = np.maximum(of_texts[name], 0)
            place += size

    def _linear_inputs(self, numbers: Array, inside: Array) -> Array:
        """Beyond the range learned, a clock's trend goes on, or if there is none, each number's.

        Beside a clock, a column such as the month has a slope that is mostly chance.
        """
        plain = np.nan_to_num(_softened(inside if "trend" in self._parts else numbers, LINE_TAIL))
        if ADDITIVE_PARTS.keys().isdisjoint(self._parts):
            return plain
        inputs = [
            additive_inputs(part, numbers[:, place], *self._range[:, place])
            if part in ADDITIVE_PARTS
            else plain[:, [place]]
            for place, part in enumerate(self._parts)
        ]
        return np.hstack(inputs)

    def _to_lines(self, source: Source) -> sparse.csr_array:
        """Return a row of weights for each of the source's linear inputs."""
        layout, inputs = self._layout, np.arange(ADDITIVE_PARTS.get(source[1], 1))
        weights, lines = np.zeros((len(inputs), layout.n_lines)), layout.lines_of(source)
        if source in layout.sources:
            weights[inputs, lines[inputs % len(lines)]] = 1
        else:
            weights[:, lines] = Draws(layout.seed, "lines", *source).normal(len(inputs), len(lines))
            weights /= len(lines) ** 0.5
        return sparse.csr_array(weights)

    def _sums_of_indicators(self, rows: slice) -> Iterator[Array]:
        """Yield W·z for groups of indicators. Only the rows of W that these rows need are drawn."""
        ones, weights = [], []
        for number, indicators in enumerate(self._indicators, start=1):
            codes = indicators.levels.codes[rows]
            present = np.flatnonzero(codes >= 0)
            levels, places = np.unique(codes[present], return_inverse=True)
            entries = np.ones(len(present)), (present, places)
            ones.append(sparse.csr_array(entries, shape=(len(codes), len(levels))))
            weights.append(self._rows_of_w(indicators, levels))
            if sum(map(len, weights)) >= _MAX_LEVELS_AT_ONCE or number == len(self._indicators):
                yield sparse.hstack(ones, format="csr") @ np.vstack(weights)
                ones, weights = [], []

    def _rows_of_w(self, indicators: _Indicators, levels: Array) -> Array:
        layout, (source, role, (_, spellings), lines) = self._layout, indicators
        keys = [key_of(layout.seed, source[0], role, spellings[level]) for level in levels]
        places, sizes = self._entries(source, lines)
        weights = np.zeros((len(levels), layout.n_lines + len(layout.phase)))
        weights[:, places] = normal_rows(np.array(keys, np.uint64), len(places)) * sizes
        return weights

    def _entries(self, source: Source, lines: Array) -> tuple[Array, Array]:
        """Return where a source's rows of W are not zero, and their standard deviations there."""
        reach = self._layout.reach_of(source)
        waves = np.flatnonzero(reach)
        sizes = np.r_[np.full(len(lines), len(lines) ** -0.5), reach[waves]]
        return np.r_[lines, self._layout.n_lines + waves], sizes

    def _add_texts(self, rows: slice, lines: Array, angles: Array) -> dict[str, Array]:
        """A text enters as a category does, but similar texts get similar rows of W."""
        layout, own = self._layout, {}
        for source, (codes, spellings) in self._texts:
            name, its_lines = source[0], layout.lines_of(source)
            places, sizes = self._entries(source, its_lines)
            levels, of_row = np.unique(codes[rows], return_inverse=True)
            texts = [spellings[level] if level >= 0 else "" for level in levels]
            count = len(places) + layout.text_sizes.get(name, 0)
            values = projected(texts, count, layout.seed, name)[of_row]
            shared, own[name] = np.hsplit(values, [len(places)])
            to_lines, to_waves = np.hsplit(shared * sizes, [len(its_lines)])
            lines[:, its_lines] += to_lines
            angles[:, places[len(its_lines) :] - layout.n_lines] += to_waves
        return own


def _softened(values: Array, tail: float) -> Array:
    return tail * np.arcsinh(values / tail)


def _shaped(waves: Array, lift: float | None) -> Array:
    return waves if lift is None else np.clip(STEP_SLOPE * (waves + lift), 0, 1)
