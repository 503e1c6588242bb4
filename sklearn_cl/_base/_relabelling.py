"""Renaming, merging and retiring classes, as far as that concerns their names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._utils.labels import read_labels
from ._labels import RETIRED, Labels, plain_label


def relabelled(labels: Labels, mapping: Mapping[Any, Any]) -> Labels:
    """Keep every output. One whose class has been merged or retired gets that role."""
    if not isinstance(mapping, Mapping):
        raise TypeError(f"relabel takes a dict from old labels to new ones. Got {mapping!r}.")
    mapping = {plain_label(old): plain_label(new) for old, new in mapping.items()}
    known = labels.classes.tolist()
    if unknown := [old for old in mapping if old not in known]:
        raise ValueError(
            f"{unknown} are not among the classes {known}. Correct the mapping's keys."
        )
    names = [
        None if role == RETIRED else mapping.get(old, old)
        for old, role in zip(labels.by_output.tolist(), labels.output_roles, strict=True)
    ]
    kept = [name for name in names if name is not None]
    if not kept:
        raise ValueError("The mapping retires every class. To forget everything, call fit.")
    first = {name: output for output, name in reversed(list(enumerate(names)))}
    roles = np.array([RETIRED if name is None else first[name] for name in names])
    if labels.is_multilabel and len(set(kept)) < len(kept):
        raise ValueError(
            "Labels of a multilabel target cannot be merged, as that needs the old rows on which "
            "they coincide. Combine their predictions instead."
        )
    by_output = read_labels([kept[0] if name is None else name for name in names], "The mapping")
    return replace(labels, by_output=by_output, roles=roles)
