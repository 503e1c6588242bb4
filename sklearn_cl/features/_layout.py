"""Which inputs each table feature looks at. It follows from the seed and the first columns."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .._utils.hashing import Draws
from .._utils.typing import Array
from ..reading import TEXT
from . import _tuned
from ._columns import Column
from ._dates import ADDITIVE_PARTS
from ._tuned import FAMILIES, Family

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
