"""All that needs a GPU, in one command: the tests, each kind of net, and the timed benchmark.

The results go to a folder, a file for each part. Without MNIST's files the rows are generated, in
its shape, so that nothing is downloaded. ``--device cpu --rows 1000`` checks the command anywhere.
"""

import argparse
import subprocess
import sys
import traceback
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from torch import nn

import sklearn_cl as cl
from sklearn_cl.datasets import load_mnist

from .peers.ours import mlp
from .peers.plain_torch import Loop
from .peers.worker import tasks

TESTS = Path(__file__).parents[1] / "tests" / "neural"
PENALTIES = ["none", "l2", "layerwise", "ewc", "sketch", "exact", "kfac"]
SECONDS_FOR_TESTS = 240


def images(args):
    """Return training and test rows."""
    if args.data:
        X, X_test, y, y_test = load_mnist(args.data)
        return (X[: args.rows], y[: args.rows].astype(np.int64)), (X_test, y_test)
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=args.rows + 1000)
    X = rng.random((10, 784), np.float32)[y] / 4 + rng.random((len(y), 784), np.float32) - 0.6
    return (X[1000:].clip(0), y[1000:]), (X[:1000].clip(0), y[:1000])


def cnn():
    convolutions = nn.Conv2d(1, 8, 5, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 16, 3, 2)
    return nn.Sequential(
        nn.Unflatten(1, (1, 28, 28)), *convolutions, nn.ReLU(), nn.Flatten(), nn.LazyLinear(2)
    )


def run(model, train, test, stream, n_tasks):
    """Return the seconds spent learning, and the accuracy in %."""
    seconds = 0.0
    for task, (X, y) in enumerate(tasks(*train, stream, n_tasks)):
        start = perf_counter()
        model.partial_fit(X, y, task)
        seconds += perf_counter() - start
    hits = [np.mean(model.predict(X) == y) for X, y in tasks(*test, stream, n_tasks)]
    return seconds, 100 * np.mean(hits)


def tests(args):
    command = [sys.executable, "-m", "pytest", "-q", "-k", "gpu or device", str(TESTS)]
    command += ["-p", "no:benchmark", "-W", "ignore::DeprecationWarning"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS_FOR_TESTS)
    yield result.stdout + result.stderr
    result.check_returncode()


def nets(args):
    """Each should be about as accurate on the device as on the CPU."""
    (X, y), test = images(args)
    train, small = (X[:1000], y[:1000]), {"hidden_layer_sizes": 4, "batch_size": 32}
    makers = {
        name: partial(cl.ContinualMLPClassifier, penalty=name, rehearsal=False)
        for name in PENALTIES
    }
    makers["exact"] = partial(makers["exact"], **small)
    makers["rehearsal"] = partial(cl.ContinualMLPClassifier, rehearsal=True)
    makers["replay"] = partial(cl.ContinualMLPClassifier, replay_size=100)
    makers["a module"] = partial(cl.ContinualNetClassifier, cnn)
    for name, make in makers.items():
        found = {
            device: run(make(max_epochs=10, device=device, random_state=0), train, test, "split", 3)
            for device in dict.fromkeys([args.device, "cpu"])
        }
        yield f"{name}: " + "; ".join(f"{d} {a:.1f}% in {s:.1f} s" for d, (s, a) in found.items())
    model = cl.ContinualMLPClassifier(device=args.device, random_state=0)
    for rows in np.arange(640).reshape(20, -1):
        model.partial_fit(X[rows], y[rows])
    yield f"20 calls of 32 rows: {100 * model.score(*test):.1f}%"


def speed(args):
    """Ten permutations, 2 epochs, batch 256."""
    (train, test), shared = images(args), {"epochs": 2, "batch_size": 256, "device": args.device}
    makers = {"plain torch loop": Loop, "default": mlp, "ewc": partial(mlp, penalty="ewc")}
    floor = None
    for name, make in makers.items():
        run(make(seed=0, **shared), [each[:500] for each in train], test, "permuted", 2)  # warm up
        seconds, accuracy = run(make(seed=0, **shared), train, test, "permuted", 10)
        floor = floor or seconds
        yield f"{name}: {accuracy:.2f}% in {seconds:.1f} s, {seconds / floor:.2f} times the loop"


PARTS = {part.__name__: part for part in (speed, nets, tests)}


def main(argv=None):
    """Return the number of parts that failed. A failure does not stop the others."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--data", help="a folder of MNIST's IDX files")
    parser.add_argument("--rows", type=int, default=60_000, help="of each timed task, from 1,000")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--out", type=Path, default=Path("build/gpu"))
    args = parser.parse_args(argv)
    if args.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("torch finds no GPU. To check the command, pass --device cpu --rows 1000.")
    args.out.mkdir(parents=True, exist_ok=True)
    name = (
        torch.cuda.get_device_name(args.device) if args.device.startswith("cuda") else args.device
    )
    n_failed = 0
    for part in args.parts:
        with (args.out / f"{part}.txt").open("w", encoding="utf-8") as file:

            def report(line, file=file):
                for each in file, sys.stdout:
                    print(line, file=each, flush=True)

            report(f"{part}: {name}, torch {torch.__version__}, {args.data or 'generated rows'}")
            try:
                for line in PARTS[part](args):
                    report(line)
            except Exception:
                report(traceback.format_exc())
                n_failed += 1
    return n_failed


if __name__ == "__main__":
    sys.exit(main())
