"""The random map from a table's inputs z to its features g(W·z + b).

- A *source* is one input, or one group of them: a number, a part of a date, a category or a text.
- A *line* is a linear feature, for which g changes nothing.
- A *wave* is the cosine of a sum of some sources. Its *reach* is the frequency of each in that sum.
  A *vacant* wave is kept for *late* sources, which the first call did not have.
- A *family* is a group of features that each multiply so many waves. ``_tuned.py`` lists them.

Chance events, such as the weather, hit all rows of a day alike, and a flexible curve through them
would swing wildly in the next month. So a clock's trend, months, season and single days each add a
term, and do not interact with other columns. The same holds for a column that repeats the day of
the month.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse

from .._core.hashing import Draws, key_of, normal_rows
from .._typing import Array
from ..reading import TEXT, Words
from . import _tuned
from ._columns import ADDITIVE_PARTS, Inputs, ScaledColumn, additive_inputs
from ._text import projected
from ._tuned import FAMILIES, LINE_TAIL, STEP_SLOPE, WAVE_TAIL, Family

# Which inputs each table feature looks at. It follows from the seed and the first columns.

Source = tuple[str, str]
"""A column's name, and the name of one of its numeric parts or else its kind."""


@dataclass(frozen=True, eq=False)
class Layout:
    """The features come in this order: linear ones ("lines"), each family, each text column's."""

    seed: int
    n_features: int
    sources: dict[Source, int]
    """The first call's, each with its row in ``reach``. One more row stands for all late ones."""
    own_lines: list[Array]
    """For each of those, the places of its linear features."""
    n_lines: int
    spare_lines: Array
    """For gaps and late columns."""
    family_sizes: list[int]
    reach: Array
    """The frequency with which each source enters each wave: (n_sources + 1, n_waves)."""
    phase: Array
    text_sizes: dict[str, int]

    def reach_of(self, source: Source) -> Array:
        """Return its frequency in each wave. A late source enters some of the vacant ones."""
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
        """Return the share by which each feature depends on each source: a row for each feature."""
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


def sources_of(column: ScaledColumn) -> list[Source]:
    return [(column.key, part) for part in column.parts or [column.kind]]


def layout_of(columns: tuple[ScaledColumn, ...], n_features: int, seed: int) -> Layout:
    first = sorted((c for c in columns if not c.is_late), key=lambda column: column.key)
    sizes = tuple(
        (source, ADDITIVE_PARTS.get(source[1], 1) if column.parts else _tuned.CATEGORY_LINES)
        for column in first
        for source in sources_of(column)
    )
    return _layout(sizes, n_features, seed)


@lru_cache(maxsize=2)
def _layout(line_sizes: tuple[tuple[Source, int], ...], n_features: int, seed: int) -> Layout:
    sources = {source: row for row, (source, _) in enumerate(line_sizes)}

    # Deal out the linear features.
    most = int(n_features * _tuned.MAX_SHARE_OF_LINES)
    wanted = np.array([size for _, size in line_sizes], int)
    # The largest give way first. Only if one each is still too many do sources share lines.
    cap = max(c for c in range(wanted.max(initial=0) + 1) if wanted.clip(0, c).sum() <= most)
    ends = np.cumsum([0, *wanted.clip(0, max(cap, 1))])
    n_own = min(int(ends[-1]), most)
    n_lines = n_own + max(int(n_features * _tuned.SHARE_OF_SPARE_LINES), 1)
    own_lines = [np.arange(*ends[i : i + 2]) % (n_own or 1) for i in sources.values()]

    # Share the other features among the texts and the families of waves.
    waved = [row for (_, part), row in sources.items() if part not in ADDITIVE_PARTS]
    texts = [name for name, part in sources if part == TEXT]
    share = _tuned.TEXT_SHARE_ALONE if len(texts) == len(sources) else _tuned.TEXT_SHARE
    text_sizes = {name: int((n_features - n_lines) * share / len(texts)) for name in texts}
    n_waved = n_features - n_lines - sum(text_sizes.values())
    fading = min(1, _tuned.NARROW_TABLE / max(len(waved), 1))
    is_interaction = [family.n_waves > 1 or family.n_columns == 2 for family in FAMILIES]
    shares = np.cumsum([0, *([f.share for f in FAMILIES] * np.where(is_interaction, fading, 1))])
    sizes = np.diff(np.round(shares / shares[-1] * n_waved).astype(int)).tolist()

    # Draw the waves.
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
    return Layout(
        seed, n_features, sources, own_lines, n_lines, spare, sizes, reach, phase, text_sizes
    )


def _waves(family: Family, count: int, n_sources: int, draws: Draws) -> tuple[Array, Array]:
    """Return the reach of ``count`` waves, of shape (n_sources + 1, count), and their phases."""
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


# Computing the features, with each row of W drawn from a hash of its name.

# Small enough for the waves of a block, and the rows of W that it needs, to take tens of MB.
_BLOCK_ROWS = 512
_MAX_LEVELS_AT_ONCE = 512


_Indicators = tuple[Source, str, Words, Array]
"""Inputs of which at most one is 1 in a row: their source, role, codes and lines."""


def table_features(
    layout: Layout, inputs: Iterable[tuple[ScaledColumn, Inputs]], n_rows: int, *, knows_range: bool
) -> Array:
    """Turn the columns' inputs into features, of shape (n_rows, layout.n_features).

    Under ``knows_range``, the columns' ranges cover all rows that have been learned.
    """
    # Sort the inputs into numbers, indicators (of gaps and of words) and texts.
    numeric: dict[Source, tuple[Array, float, float]] = {}
    indicators: list[_Indicators] = []
    texts: list[tuple[Source, Words]] = []
    for column, (values, words, is_marked) in inputs:
        source = min(sources_of(column), key=lambda each: each[1] in ADDITIVE_PARTS)
        if is_marked.any():
            indicators.append(
                (source, "mark", Words(is_marked - 1, [""], [""]), layout.spare_lines)
            )
        if words is not None and column.kind == TEXT:
            texts.append((source, words))
        elif words is not None:
            its_lines = layout.spare_lines if column.parts else layout.lines_of(source)
            indicators.append((source, "word", words, its_lines))
        for part, source in enumerate(sources_of(column) if column.low else ()):
            numeric[source] = values[:, part], column.low[part], column.high[part]

    # Take them in the order of their names, so that that of the columns does not show in rounding.
    indicators.sort(key=lambda each: each[:2])
    sources = sorted(numeric)
    numbers = np.empty((n_rows, len(sources)), order="F")
    reach = np.empty((len(sources), len(layout.phase)))
    ranges = np.outer([-np.inf, np.inf], np.ones(len(sources)))
    for place, source in enumerate(sources):
        numbers[:, place], reach[place] = numeric[source][0], layout.reach_of(source)
        if knows_range:
            ranges[:, place] = numeric[source][1:]
    del numeric  # which is as large as ``numbers``
    line_weights = _line_weights(layout, sources)

    features = np.empty((n_rows, layout.n_features))
    for start in range(0, n_rows, _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)

        # Sum W·z + b over the numbers, the indicators and the texts, for the lines and the waves.
        # Nothing is known of a wave beyond the range learned, so it keeps its last value there.
        inside = np.clip(numbers[rows], *ranges)
        angles = np.nan_to_num(softened(inside, WAVE_TAIL)) @ reach
        angles += layout.phase
        lines = _linear_inputs(sources, numbers[rows], inside, ranges) @ line_weights
        for sums in _sums_of_indicators(layout, indicators, rows):
            lines += sums[:, : layout.n_lines]
            angles += sums[:, layout.n_lines :]
        of_texts = {}
        for source, words in texts:
            of_texts[source[0]] = _add_text(layout, source, words, rows, lines, angles)

        # Apply g: lines stay as they are, a family multiplies its waves, and a text has ReLUs.
        # The angles are exact enough for their rounding not to depend on the other rows.
        features[rows, : layout.n_lines] = lines
        cosines, wave, place = np.cos(angles.astype(np.float32)), 0, layout.n_lines
        for family, size in zip(FAMILIES, layout.family_sizes, strict=True):
            product, lift = np.ones((len(cosines), size), np.float32), family.lift
            for _ in range(family.n_waves):
                waves = cosines[:, wave : wave + size]
                product *= waves if lift is None else np.clip(STEP_SLOPE * (waves + lift), 0, 1)
                wave += size
            features[rows, place : place + size] = product
            place += size
        for name, size in layout.text_sizes.items():
            features[rows, place : place + size] = np.maximum(of_texts[name], 0)
            place += size
    return features


def _linear_inputs(sources: list[Source], numbers: Array, inside: Array, ranges: Array) -> Array:
    """Return a column for each number, or for each bin of a part that has bins.

    Beyond the range learned, a clock's trend goes on, or if there is none, each number's.
    Beside a clock, a column such as the month has a slope that is mostly chance.
    """
    parts = [part for _, part in sources]
    plain = np.nan_to_num(softened(inside if "trend" in parts else numbers, LINE_TAIL))
    if ADDITIVE_PARTS.keys().isdisjoint(parts):
        return plain
    inputs = [
        additive_inputs(part, numbers[:, place], *ranges[:, place])
        if part in ADDITIVE_PARTS
        else plain[:, [place]]
        for place, part in enumerate(parts)
    ]
    return np.hstack(inputs)


def _line_weights(layout: Layout, sources: list[Source]) -> sparse.csr_array:
    """Return the weights from the linear inputs to the lines, of shape (n_inputs, n_lines)."""
    weights, places, counts = [np.empty(0)], [np.empty(0, int)], [0]
    for source in sources:
        n_inputs, lines = ADDITIVE_PARTS.get(source[1], 1), layout.lines_of(source)
        if source in layout.sources:  # each input has one line, as far as those go round
            weights.append(np.ones(n_inputs))
            places.append(np.resize(lines, n_inputs))
            counts += [1] * n_inputs
        else:  # each is spread over all the spare lines
            drawn = Draws(layout.seed, "lines", *source).normal(n_inputs, len(lines))
            weights.append(drawn.ravel() / len(lines) ** 0.5)
            places.append(np.tile(lines, n_inputs))
            counts += [len(lines)] * n_inputs
    entries = np.concatenate(weights), np.concatenate(places), np.cumsum(counts)
    return sparse.csr_array(entries, shape=(len(counts) - 1, layout.n_lines))


def _sums_of_indicators(
    layout: Layout, indicators: list[_Indicators], rows: slice
) -> Iterator[Array]:
    """Yield W·z, of shape (n_rows, n_lines + n_waves), for one group of indicators after another.

    Only the rows of W that these rows need are drawn.
    """
    ones: list[list[Array]] = []
    weights: list[Array] = []
    for number, (source, role, words, lines) in enumerate(indicators, start=1):
        codes = words.codes[rows]
        present = np.flatnonzero(codes >= 0)
        levels, level_of_row = np.unique(codes[present], return_inverse=True)
        ones.append([present, sum(map(len, weights)) + level_of_row])
        keys = [key_of(layout.seed, source[0], role, words.keys[level]) for level in levels]
        places, sizes = _entries_of_w(layout, source, lines)
        weights.append(np.zeros((len(levels), layout.n_lines + len(layout.phase))))
        weights[-1][:, places] = normal_rows(np.array(keys, np.uint64), len(places)) * sizes
        if sum(map(len, weights)) >= _MAX_LEVELS_AT_ONCE or number == len(indicators):
            where, W = np.hstack(ones), np.vstack(weights)
            yield (
                sparse.csr_array((np.ones(where.shape[1]), tuple(where)), (len(codes), len(W))) @ W
            )
            ones, weights = [], []


def _add_text(
    layout: Layout, source: Source, words: Words, rows: slice, lines: Array, angles: Array
) -> Array:
    """Add a text to ``lines`` and ``angles``, and return the projections for its own features.

    It enters as a category does, but similar texts get similar rows of W.
    """
    name, its_lines = source[0], layout.lines_of(source)
    places, sizes = _entries_of_w(layout, source, its_lines)
    levels, of_row = np.unique(words.codes[rows], return_inverse=True)
    texts = [words.keys[level] if level >= 0 else "" for level in levels]
    values = projected(texts, len(places) + layout.text_sizes.get(name, 0), layout.seed, name)
    shared, own = np.hsplit(values[of_row], [len(places)])
    to_lines, to_waves = np.hsplit(shared * sizes, [len(its_lines)])
    lines[:, its_lines] += to_lines
    angles[:, places[len(its_lines) :] - layout.n_lines] += to_waves
    return own


def _entries_of_w(layout: Layout, source: Source, lines: Array) -> tuple[Array, Array]:
    """Return where a source's rows of W are not zero, and their standard deviations there."""
    reach = layout.reach_of(source)
    waves = np.flatnonzero(reach)
    sizes = np.append(np.full(len(lines), len(lines) ** -0.5), reach[waves])
    return np.append(lines, layout.n_lines + waves), sizes


def softened(values: Array, tail: float) -> Array:
    """Leave small values nearly as they are, and let those beyond ``tail`` grow as a logarithm."""
    return tail * np.arcsinh(values / tail)
