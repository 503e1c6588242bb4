"""What both reproductions share: the command line, finished runs on disk, figures and claims."""

import argparse
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np
from joblib import Memory
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklearn_cl.datasets import load_fashion_mnist, load_mnist


class Claim(NamedTuple):
    """A row of the table. Its verdict follows from the measurements by a rule."""

    claim: str
    published: str
    ours: str
    verdict: str


@dataclass(frozen=True)
class Study:
    size: str
    folder: Path
    mnist_folder: str | None
    fashion_folder: str | None

    def pick(self, *, quick, reduced, full=None):
        return {"quick": quick, "reduced": reduced, "full": reduced if full is None else full}[
            self.size
        ]

    def images(self, name="mnist"):
        """Name a data set for ``load_images``. A quick study downloads nothing."""
        if self.size == "quick":
            return "digits", None
        return name, self.mnist_folder if name == "mnist" else self.fashion_folder

    def run(self, function, *args, **options):
        """Call ``function``, unless the result of this very call is on disk."""
        return Memory(self.folder / "runs", verbose=0).cache(function)(*args, **options)

    def save(self, figure, name):
        for ax in figure.axes:
            ax.xaxis.set_minor_formatter(NullFormatter())  # on a log axis they would overlap
        figure.savefig(self.folder / f"{name}.png", dpi=self.pick(quick=20, reduced=80))


@cache
def load_images(name, folder):
    """Return X_train, X_test, y_train, y_test, with pixels from 0 to 1."""
    if name == "digits":
        X, y = load_digits(return_X_y=True)
        return train_test_split(X / 16, y, random_state=0)
    return (load_mnist if name == "mnist" else load_fashion_mnist)(folder)


def panels(n_columns, n_rows=1):
    figure = Figure(figsize=(4.2 * n_columns, 3.3 * n_rows), layout="constrained")
    return figure, figure.subplots(n_rows, n_columns, squeeze=False).ravel()


def draw_band(ax, x, by_seed, **style):
    """Draw the mean over seeds, with one standard error on either side."""
    mean, error = np.mean(by_seed, axis=0), standard_error(by_seed)
    (line,) = ax.plot(x, mean, **style)
    ax.fill_between(x, mean - error, mean + error, color=line.get_color(), alpha=0.15, lw=0)
    return line


def standard_error(by_seed):
    """One seed says nothing of it, and gives 0."""
    if len(by_seed) == 1:
        return np.zeros_like(by_seed[0])
    return np.std(by_seed, axis=0, ddof=1) / np.sqrt(len(by_seed))


def spread(by_seed, form=".2g"):
    """The mean and standard deviation over seeds."""
    if len(by_seed) == 1:
        return f"{by_seed[0]:{form}}"
    return f"{np.mean(by_seed):{form}} ± {np.std(by_seed, ddof=1):{form}}"


def verdict(holds):
    return "reproduced" if holds else "**not reproduced**"


def verdict_on_order(smaller, larger):
    """Judge "smaller < larger" from pairs of runs that share a seed."""
    difference = np.subtract(larger, smaller)
    margin = 2 * standard_error(difference)
    if margin and abs(difference.mean()) <= margin:
        return "**within noise**"
    return verdict(difference.mean() > 0)


def slope_claim(claim, expected, x, by_seed):
    """Fit a power law to the mean over seeds. Its spread comes from resampling the seeds."""
    by_seed = np.asarray(by_seed)

    def slope(rows):
        return np.polyfit(np.log(x), np.log(rows.mean(axis=0)), 1)[0]

    draws = np.random.default_rng(0).integers(len(by_seed), size=(200, len(by_seed)))
    found, error = slope(by_seed), np.std([slope(by_seed[draw]) for draw in draws])
    ours = f"slope {found:.2f} ± {error:.2f}"
    return Claim(claim, f"slope {expected:g}", ours, verdict(abs(found - expected) <= 0.15))


def main(description, name, parts, argv=None):
    """Run each part, a generator of claims that saves its own figures, and write the table."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    sizes = parser.add_mutually_exclusive_group()
    for size, text in [("quick", "toy sizes, to check the code"), ("full", "the paper's sizes")]:
        sizes.add_argument(f"--{size}", dest="size", action="store_const", const=size, help=text)
    parser.add_argument("--data", help="a folder of MNIST's IDX files; without it, OpenML is used")
    parser.add_argument("--fashion-data", help="the same for Fashion-MNIST")
    parser.add_argument(
        "--out", type=Path, default=Path("build", name), help="default: %(default)s"
    )
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    args = parser.parse_args(argv)

    args.out.mkdir(parents=True, exist_ok=True)
    study = Study(args.size or "reduced", args.out, args.data, args.fashion_data)
    rows = [Claim._fields, ["---"] * 4]
    for part in args.only:
        start = perf_counter()
        claims = list(by_name[part](study))
        print(f"{part}, {perf_counter() - start:.0f} s", *map(_row, claims), sep="\n", flush=True)
        rows += claims
    (args.out / "claims.md").write_text("".join(_row(row) + "\n" for row in rows), "utf-8")


def _row(cells):
    return f"| {' | '.join(cells)} |"
