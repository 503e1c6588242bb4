"""One timed run, in a process of its own so that its peak memory is its own.

This also runs in Avalanche's environment, so it imports only the learner that it is asked for.
"""

import json
import sys
from importlib import import_module
from pathlib import Path
from time import perf_counter

import numpy as np


def tasks(X, y, stream, n_tasks):
    rng = np.random.default_rng(0)
    for task in range(n_tasks):
        if stream == "split":
            yield X[y // 2 == task], y[y // 2 == task]
        else:
            yield X.take(rng.permutation(X.shape[1]), axis=1) if task else X, y


def peak_bytes():
    """Linux's count for this program. That of getrusage would include the parent's."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))


def run(data, stream, n_tasks, learner, options):
    arrays = np.load(data)
    module, name = learner.split(".")
    make = getattr(import_module(f"{__package__}.{module}"), name)
    # What a process does once, such as importing torch's optimisers, falls in one library's
    # constructor and in another's first call. A throw-away model keeps it out for all.
    warmed = make(**options)
    for task, (X, y) in enumerate(tasks(arrays["X"][:200], arrays["y"][:200], stream, 2)):
        warmed.partial_fit(X, y, task)
    del warmed
    model, seconds, kept = make(**options), [], []
    for task, (X, y) in enumerate(tasks(arrays["X"], arrays["y"], stream, n_tasks)):
        start = perf_counter()
        model.partial_fit(X, y, task)
        seconds.append(perf_counter() - start)
        kept.append(getattr(model, "memory_bytes_", None))
    peak = peak_bytes()
    tests = tasks(arrays["X_test"], arrays["y_test"], stream, n_tasks)
    accuracy = 100 * np.mean([np.mean(model.predict(X) == y) for X, y in tests])
    return {"accuracy": accuracy, "seconds": seconds, "kept": kept, "peak": peak}


if __name__ == "__main__":
    print("\n" + json.dumps(run(**json.loads(sys.argv[1]))))
