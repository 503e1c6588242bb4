"""Time this library and its peers in turn, with the same net, batch, epochs and threads.

Each run has a process of its own. Run it again to resume; delete the output folder to start
anew. It takes about an hour on two cores, and needs Linux. Avalanche needs an environment of its
own, with torch==2.14.1, torchvision==0.29.1 and avalanche-lib==0.6.0.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import Memory
from sklearn.model_selection import train_test_split

from sklearn_cl.datasets import load_mnist

from ..tuning import tune


class Entry(NamedTuple):
    label: str
    learner: str
    options: dict


AVALANCHE = "with_avalanche.Strategy"
DEFAULT = Entry("ours, default", "ours.mlp", {})
ON_BOTH = [
    Entry("Avalanche EWC", AVALANCHE, {"lam": "tuned"}),
    Entry("scikit-learn MLPClassifier", "scikit_learn.mlp", {}),
    Entry("ours, EWC", "ours.mlp", {"penalty": "ewc"}),
    DEFAULT,
]
FLOORS = [
    Entry("plain torch loop", "plain_torch.Loop", {}),
    Entry("ours, no penalty", "ours.mlp", {"penalty": "none"}),
]
FOR_NEW_CLASSES = [
    Entry("scikit-learn SGDClassifier", "scikit_learn.sgd", {}),
    Entry("Avalanche replay, 500 rows", AVALANCHE, {"replay_size": 500}),
    Entry("ours, default and 500 rows", "ours.mlp", {"replay_size": 500}),
]
# name: (stream, tasks, epochs, batch size, entries)
TABLES = {
    "permuted": ("permuted", 10, 2, 256, ON_BOTH + FLOORS),
    "split": ("split", 5, 4, 128, ON_BOTH + FOR_NEW_CLASSES),
    "closed-form": (
        "split",
        5,
        None,
        None,
        [
            Entry("RidgeClassifier, refitted", "scikit_learn.RefittedRidge", {"width": 4704}),
            Entry("ours, 4,704 ReLU features", "ours.ridge", {"width": 4704}),
            Entry("ours, 2,048 patch features", "ours.ridge_on_patches", {"n_filters": 128}),
        ],
    ),
    "5-epochs": ("permuted", 10, 5, 256, [DEFAULT]),
    "50-tasks": ("permuted", 50, 2, 256, [DEFAULT]),
    "rsj-400": (
        "permuted",
        10,
        20,
        256,
        [Entry("ours, RSJ-400", "ours.mlp", {"penalty": "sketch", "sketch_size": 400})],
    ),
}


def measure(python, **job):
    command = [python, "-m", f"{__package__}.worker", json.dumps(job)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def store_data(args):
    X, X_test, y, y_test = load_mnist(args.data)
    parts = {"test": (X, X_test, y, y_test)}
    parts["validation"] = train_test_split(X, y, test_size=1 / 6, random_state=0)
    for name, (X, X_test, y, y_test) in parts.items():
        np.savez(args.out / name, X=X, X_test=X_test, y=y.astype(np.int64), y_test=y_test)


def compare(args, stream, n_tasks, epochs, batch_size, entries):
    """Return {label: a result per seed}. The entries take turns within each seed."""
    shared = {"epochs": epochs, "batch_size": batch_size, "device": args.device} if epochs else {}

    def run(entry, rows, **options):
        return Memory(args.out, verbose=0).cache(measure)(
            args.avalanche_python if entry.learner == AVALANCHE else sys.executable,
            data=str(args.out / f"{rows}.npz"),
            stream=stream,
            n_tasks=n_tasks,
            learner=entry.learner,
            options=shared | entry.options | options,
        )

    def tuned(entry):
        if "lam" not in entry.options:
            return entry
        lam = args.avalanche_lam or tune(
            lambda lam: run(entry, "validation", seed=0, lam=lam)["accuracy"], start=1024.0
        )
        return Entry(f"{entry.label}, λ = {lam:g}", entry.learner, {"lam": lam})

    entries = [e for e in entries if any(word in e.label for word in args.only)]
    entries = [tuned(e) for e in entries if args.avalanche_python or e.learner != AVALANCHE]
    results = {}
    for seed in args.seeds:
        for entry in entries:
            results.setdefault(entry.label, []).append(run(entry, args.rows, seed=seed))
    return results


def report(name, results):
    print(f"\n| {name} | accuracy (range) | seconds (range) | peak, MB |\n|---|---|---|---|")
    for label, runs in results.items():
        accuracy, seconds = [r["accuracy"] for r in runs], [sum(r["seconds"]) for r in runs]
        print(
            f"| {label} | {np.mean(accuracy):.2f} ({min(accuracy):.2f}–{max(accuracy):.2f}) "
            f"| {np.mean(seconds):.1f} ({min(seconds):.1f}–{max(seconds):.1f}) "
            f"| {max(r['peak'] for r in runs) / 1e6:,.0f} |",
            flush=True,
        )
        if len(runs[0]["seconds"]) > 20:
            times, kept = np.mean([r["seconds"] for r in runs], axis=0), runs[0]["kept"]
            print(
                f"\nTasks 2 to 11 took {times[1:11].mean():.1f} s each, and the last ten "
                f"{times[-10:].mean():.1f} s. Bytes kept: {kept[0]:,}, then {kept[-1]:,}."
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder of MNIST's IDX files; without it, OpenML is used")
    parser.add_argument("--avalanche-python", help="its interpreter; without it, it is left out")
    parser.add_argument("--avalanche-lam", type=float, help="its EWC's λ, instead of a search")
    parser.add_argument("--only", nargs="+", default=[""], help="words in the entries' labels")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES)[:-1])
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--rows", choices=["test", "validation"], default="test")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default=Path("build/peers"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    store_data(args)
    for name in args.tables:
        report(name, compare(args, *TABLES[name]))


if __name__ == "__main__":
    main()
