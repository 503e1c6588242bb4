"""Wide sparse text, a memmap larger than memory, and a long stream. Needs Linux.

Each part runs in a new process, so that its peak memory is its own. The memmap takes 3.2 GB in
the temporary folder.
"""

import pickle
import resource
import tempfile
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import Ridge

from sklearn_cl import ContinualRidge, ContinualRidgeClassifier

from .peers.worker import peak_bytes

MEMORY_CAP = 2**30


def documents(n_rows, rng):
    """Made-up texts of 50 words with Zipf's frequencies, of which ten depend on the class."""
    y = rng.integers(10, size=n_rows)
    words = rng.zipf(1.2, (n_rows, 50)) % 10**6
    words[:, :10] = (words[:, :10] + 1000 * (1 + y[:, None])) % 10**6
    texts = (" ".join(f"w{word}" for word in row) for row in words)
    return HashingVectorizer(n_features=2**18).transform(texts), y


def sparse_text():
    rng = np.random.default_rng(0)
    (X, y), test = documents(100_000, rng), documents(10_000, rng)
    model, start = ContinualRidgeClassifier(), perf_counter()
    for task in range(5):
        model.partial_fit(X[y // 2 == task], y[y // 2 == task], task)
    return (
        f"100,000 texts, 2**18 features, 5 tasks, {model.penalty_!r}: "
        f"{perf_counter() - start:.0f} s, peak {peak_bytes() / 1e6:,.0f} MB, "
        f"{model.memory_bytes_ / 1e6:.0f} MB kept, accuracy {model.score(*test):.3f}"
    )


def memmap():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    rng, lines = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "X")
        with path.open("wb") as file:
            for _ in range(100):
                rng.standard_normal((10_000, 800), np.float32).tofile(file)
        X = np.memmap(path, np.float32, "r").reshape(-1, 800)
        y = np.array(X[:, 0])
        for n_rows in (len(X) // 10, len(X)):
            tracemalloc.start()
            start = perf_counter()
            ContinualRidge().fit(X[:n_rows], y[:n_rows])
            seconds, extra = perf_counter() - start, tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            lines.append(
                f"memmap of {X[:n_rows].nbytes / 1e6:,.0f} MB under a cap of "
                f"{MEMORY_CAP / 1e6:,.0f} MB: {seconds:.1f} s, {extra / 1e6:.0f} MB allocated"
            )
    return "\n".join(lines)


def long_stream():
    rng, lines = np.random.default_rng(0), []
    X = rng.normal(size=(100_000, 50))
    y = X @ rng.normal(size=50) + rng.normal(size=len(X))
    for label, has_ids in [("no ids", False), ("an id each", True)]:
        model, times, sizes = ContinualRidge(), [], []
        for call, rows in enumerate(np.arange(len(X)).reshape(10_000, -1)):
            start = perf_counter()
            model.partial_fit(X[rows], y[rows], call if has_ids else None)
            times.append(1000 * (perf_counter() - start))
            if call in {999, 9999}:
                sizes.append(len(pickle.dumps(model)))
        error = np.abs(model.coef_ - Ridge().fit(X, y).coef_).max()
        lines.append(
            f"10,000 calls, {label}: {np.median(times[:1000]):.2f} ms a call in the first 1,000, "
            f"{np.median(times[-1000:]):.2f} in the last; {sizes[0]:,} then {sizes[1]:,} bytes; "
            f"{error:.0e} from Ridge"
        )
    return "\n".join(lines)


if __name__ == "__main__":
    for part in (sparse_text, memmap, long_stream):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            print(pool.submit(part).result(), flush=True)
