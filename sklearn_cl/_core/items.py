"""The items of a torch ``Dataset`` as rows that are read only when they are needed.

torch is not imported here: whoever holds a Dataset has imported it already.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Number
from typing import Any, Self

import numpy as np

from .._typing import Array, imported_class


@dataclass(frozen=True, eq=False)
class ItemRows:
    """Indexing by an array or a slice selects rows, and ``numpy.asarray`` reads them.

    It has a shape, so scikit-learn's searches cut it as they cut an array, and read nothing.
    """

    datasets: tuple[Any, ...]
    places: Array
    """For each row, the number of its Dataset and its index there."""
    item_shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_flat: bool = False
    """Whether each item is given as a vector."""
    n_jobs: int | None = None
    """How many workers a net is to read them with."""
    folder_names: dict[int, str] = field(default_factory=dict)
    """The folder that each label stands for, if the labels were taken from an ``ImageFolder``."""

    @classmethod
    def of(cls, dataset: Any) -> Self:
        if not len(dataset):
            raise ValueError("The Dataset has no items. Pass at least one.")
        first = _as_row(_item(dataset, 0)[0], 0)
        places = np.c_[np.zeros(len(dataset), np.intp), np.arange(len(dataset))]
        return cls((dataset,), places, first.shape, first.dtype)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        starts = np.cumsum([0, *(len(part.datasets) for part in parts[:-1])])
        places = [part.places + np.r_[start, 0] for part, start in zip(parts, starts, strict=True)]
        datasets = tuple(dataset for part in parts for dataset in part.datasets)
        names: dict[int, str] = {}
        for part in parts:
            names = part.checked_names(names)
        return replace(parts[0], datasets=datasets, places=np.vstack(places), folder_names=names)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *([math.prod(self.item_shape)] if self.is_flat else self.item_shape)

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, Integral):
            return np.asarray(self[[rows]])[0]
        return replace(self, places=self.places[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        values = np.empty((len(self), *self.item_shape), dtype or np.promote_types(self.dtype, "f"))
        for position, (source, index) in enumerate(self.places.tolist()):
            row = _as_row(_item(self.datasets[source], index)[0], index)
            if row.shape != self.item_shape:
                raise ValueError(
                    f"Item {index} of the Dataset has shape {row.shape}, but the first has "
                    f"{self.item_shape}. Let the Dataset resize or pad its items to one shape."
                )
            values[position] = row
        values = values.reshape(self.shape)
        if not (is_finite := np.isfinite(values)).all():
            index = self.places[np.argwhere(~is_finite)[0, 0], 1]
            raise ValueError(
                f"Item {index} of the Dataset holds NaN or infinity. Mend it, or leave it out."
            )
        return values

    def checked_names(self, known: dict[int, str]) -> dict[int, str]:
        """Add ``folder_names`` to those of other rows, unless a label would get two meanings."""
        for label, name in self.folder_names.items():
            if known.get(label, name) != name:
                raise ValueError(
                    f"The label {label} stands for the folder {name!r} in this Dataset, but for "
                    f"{known[label]!r} in an earlier one, as each numbers its own folders. Pass "
                    "names as y in every call: y=[data.classes[i] for i in data.targets]."
                )
        return known | self.folder_names


def is_tensor(values: Any) -> bool:
    return isinstance(values, imported_class("torch.Tensor"))


def tensor_as_array(tensor: Any) -> Array:
    """Read a tensor on any device. numpy has no bfloat16."""
    is_half = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if is_half else tensor).numpy(force=True)


def wrap_dataset(X: Any) -> Any:
    """Return a Dataset, or a list of its (x, y) items, as ``ItemRows``, and all else as it is."""
    if isinstance(X, imported_class("torch.utils.data.DataLoader")):
        raise TypeError(
            "X is a DataLoader, but the estimator makes its own batches. Pass loader.dataset, and "
            "give the estimator batch_size and n_jobs."
        )
    is_dataset = isinstance(X, imported_class("torch.utils.data.Dataset"))
    is_iterable = isinstance(X, imported_class("torch.utils.data.IterableDataset"))
    if is_iterable or (is_dataset and not hasattr(X, "__len__")):
        raise TypeError(
            "X is a Dataset without a length or an index, so its items cannot be shuffled. Give it "
            "__len__ and __getitem__, or pass its items to partial_fit in chunks."
        )
    # This is what a search of scikit-learn makes of a Dataset.
    is_list = isinstance(X, list) and X and isinstance(X[0], tuple) and _has_shape(X[0][0])
    return ItemRows.of(X) if is_dataset or is_list else X


def take_item_targets(X: Any, y: Any) -> tuple[Any, Any]:
    """Return X, with a Dataset wrapped, and y. If y is None, a Dataset's items give it."""
    X = wrap_dataset(X)
    if y is not None or not isinstance(X, ItemRows):
        return X, y
    targets, names = [], dict[int, str]()
    for source, index in X.places.tolist():
        dataset, inner = X.datasets[source], index
        while _is_read_by(dataset, "torch.utils.data.dataset.Subset"):
            dataset, inner = dataset.dataset, dataset.indices[inner]
        is_folder = _is_read_by(dataset, "torchvision.datasets.folder.DatasetFolder")
        if is_folder and dataset.target_transform is None:  # which spares decoding the images
            target = dataset.samples[inner][1]
            names |= dict(enumerate(dataset.classes)) if target not in names else {}
        elif len(item := _item(X.datasets[source], index)) > 1:
            target = item[1]
        else:
            raise ValueError("y is None, but the Dataset's items are not pairs (x, y). Pass y.")
        targets.append(tensor_as_array(target).tolist() if is_tensor(target) else target)
    return replace(X, folder_names=names), np.array(targets)


def _item(dataset: Any, index: int) -> Sequence[Any]:
    """Return (x,) or (x, y)."""
    try:
        item = dataset[index]
    except Exception as error:
        raise ValueError(
            f"Item {index} of the Dataset cannot be read ({type(error).__name__}: {error}). Mend "
            "it, or leave it out with torch.utils.data.Subset."
        ) from error
    is_pair = isinstance(item, tuple) or (isinstance(item, list) and _has_shape(item[0]))
    return item if is_pair else (item,)


def _as_row(x: Any, index: int) -> Array:
    if is_tensor(x):
        return tensor_as_array(x)
    row = np.asarray(x)
    if isinstance(x, imported_class("PIL.Image.Image")):  # as torchvision's ToTensor gives it
        row = np.moveaxis(np.atleast_3d(row), -1, 0)
        return row / np.float32(255) if row.dtype == np.uint8 else row
    if row.dtype.kind not in "biuf":
        raise TypeError(
            f"Item {index} of the Dataset gives a {type(x).__name__} as x. An item must be a "
            "tensor or an array of numbers, or a pair of that and its target."
        )
    return row


def _has_shape(x: Any) -> bool:
    is_image = isinstance(x, imported_class("PIL.Image.Image"))
    return is_image or (not isinstance(x, Number) and getattr(x, "ndim", 0) > 0)


def _is_read_by(dataset: Any, path: str) -> bool:
    """A subclass with a ``__getitem__`` of its own may give other labels."""
    cls = imported_class(path)
    return bool(cls) and type(dataset).__getitem__ is cls.__getitem__
