"""The real tables and texts, cut into tasks. docs/benchmarks.md names their sources."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.model_selection import train_test_split


class Stream(NamedTuple):
    X: object
    y: np.ndarray
    task: np.ndarray
    has_classes: bool

    def take(self, rows):
        return self._replace(X=self.X.iloc[rows], y=self.y[rows], task=self.task[rows])

    def split(self):
        """Hold out a quarter."""
        strata = self.y if self.has_classes else None
        sides = train_test_split(np.arange(len(self.y)), random_state=0, stratify=strata)
        return [self.take(rows) for rows in sides]

    def tasks(self):
        return [self.take(np.flatnonzero(self.task == each)) for each in np.unique(self.task)]


def read(folder, name):
    return pd.read_csv(Path(folder, f"{name}.csv.gz"))


def fifths(values):
    return pd.qcut(np.asarray(values), 5, labels=False, duplicates="drop")


def in_order(values, per_task=1):
    return np.unique(values, return_inverse=True)[1] // per_task


def by_class(table, target, per_task):
    return Stream(
        table.drop(columns=target),
        table[target].to_numpy(),
        in_order(table[target], per_task),
        True,
    )


def classes(table, target, task):
    return Stream(table.drop(columns=target), table[target].to_numpy(), task, True)


def values(table, target, cut_by, transform=np.asarray):
    y = np.asarray(transform(table[target]))
    return Stream(table.drop(columns=target), y, fifths(table[cut_by]), False)


def generated(pair, has_classes):
    X, y = pair
    return Stream(pd.DataFrame(X).add_prefix("x"), y, fifths(X[:, 0]), has_classes)


TABLES = {
    "letter": lambda t: by_class(t, "lettr", 2),
    "vowel": lambda t: by_class(t.drop(columns="V1"), "Class", 3),
    "dna": lambda t: by_class(t, "Class", 1),
    "shuttle": lambda t: by_class(t, "Class", 2),
    "spam": lambda t: classes(t, "type", fifths(t["capitalTotal"])),
    "hpc": lambda t: classes(t, "class", in_order(t["day"])),
    "elec": lambda t: classes(t, "class", np.arange(len(t)) * 10 // len(t)),
    "diamonds": lambda t: values(t.sample(20000, random_state=0), "price", "carat", np.log),
    "concrete": lambda t: values(t, "compressive_strength", "cement"),
    "ames": lambda t: values(t, "Sale_Price", "Year_Built", np.log),
}
# These need no files. All but the first are small, wide or noisy.
BUILT_IN = {
    "friedman": lambda: generated(datasets.make_friedman1(10000, noise=0.5, random_state=0), False),
    "diabetes": lambda: generated(datasets.load_diabetes(return_X_y=True), False),
    "cancer": lambda: generated(datasets.load_breast_cancer(return_X_y=True), True),
    "noisy-classes": lambda: generated(
        datasets.make_classification(2000, 100, n_informative=6, flip_y=0.2, random_state=0), True
    ),
    "wide-classes": lambda: generated(
        datasets.make_classification(400, 500, n_informative=5, flip_y=0.1, random_state=0), True
    ),
    "noisy-values": lambda: generated(
        datasets.make_regression(1000, 100, n_informative=10, noise=100, random_state=0), False
    ),
    "wide-values": lambda: generated(
        datasets.make_regression(300, 500, n_informative=10, noise=30, random_state=0), False
    ),
}
ELEVEN = [*TABLES, "friedman"]
HARD = list(BUILT_IN)[1:]


def table_stream(folder, name):
    return BUILT_IN[name]() if name in BUILT_IN else TABLES[name](read(folder, f"tables/{name}"))


BUSINESS = {
    "adult": True,
    "bank_marketing": True,
    "telco_churn": True,
    "lending_club": True,
    "hotel_rates": False,
    "bike_hourly": False,
    "king_county": False,
    "loan_interest": False,
}
"""Whether each has classes."""


def business(folder, name):
    """Return the ten tasks, and the test rows, whose task is -1."""
    X = read(folder, f"business/{name}")
    y, task = X.pop("target").to_numpy(), X.pop("task").to_numpy()
    stream = Stream(X, y, task, BUSINESS[name])
    return stream.take(np.flatnonzero(task >= 0)), stream.take(np.flatnonzero(task < 0))


def banking(folder, part):
    table = read(folder, f"text/banking77_{part}")
    labels = table["category"].to_numpy()
    return Stream(table["text"], labels, in_order(labels, 7), True)


def flights(folder):
    """The columns that give the answer away are dropped, and the rows that have none."""
    table = read(folder, "tables/flights").dropna(subset="arr_delay")
    X = table.drop(columns=["arr_delay", "arr_time", "air_time", "dep_time"])
    return Stream(X, table["arr_delay"].to_numpy(), table["month"].to_numpy(), False)
