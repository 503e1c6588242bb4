"""Runs at the settings of the author's notebooks, to tell why the tuned results differ from his.

He trains by Adam at a constant rate. His loss is a mean over the rows and the ten outputs, so his
λ is ours over 10·n.
"""

import numpy as np
import torch
from torch import nn

from sklearn_cl import ContinualNetClassifier
from sklearn_cl.datasets import make_permuted_tasks, make_split_tasks

from .sketch_mnist import sketch_sizes
from .study import Claim, load_images, spread, verdict

# How near a published accuracy counts as the same, in points.
NEAR = 2.0
AS_PUBLISHED = {"alpha": 0, "damping": 0, "learning_rate_schedule": "constant"}


def learn(images, n_permutations, width, lam, seed, *, is_frozen=True, **options):
    """Return the final accuracy. No permutations is Split MNIST, and no λ is all rows at once."""
    X, X_test, y, y_test = load_images(*images)
    if n_permutations:
        train = make_permuted_tasks(X, y, n_permutations, random_state=seed)
    else:  # that notebook divides the pixels by 255 twice
        train, X_test = make_split_tasks(X / 255, y, 5), X_test / 255
    torch.manual_seed(seed)
    hidden, last = nn.Sequential(nn.Linear(X.shape[1], width), nn.ReLU()), nn.Linear(width, 10)

    @torch.no_grad()
    def inputs(X):
        return hidden(torch.tensor(X).float()).numpy() if is_frozen else X

    module = last if is_frozen else nn.Sequential(hidden, last)
    model = ContinualNetClassifier(
        module, head="trained", loss="squared_error", random_state=seed, **AS_PUBLISHED | options
    )
    for X, y, task in [(*train.stack()[:2], 0)] if lam is None else train:
        model.set_params(lam=(lam or 0) * 10 * len(y))
        model.partial_fit(inputs(X), y, task, classes=range(10))
    return 100 * np.mean([model.score(inputs(X), y) for X, y, _ in train.with_data(X_test, y_test)])


def as_published(claim, published, by_seed):
    is_near = abs(np.mean(by_seed) - published) <= NEAR
    return Claim(claim, f"{published}", spread(by_seed, ".1f"), verdict(is_near))


def sketch(size):
    return {"penalty": "sketch", "sketch": "gaussian", "sketch_size": size}


def split_as_published(study):
    width, share = study.pick(quick=(20, 0.02), reduced=(3136, 1))
    slow = {"learning_rate": 0.01, "max_epochs": round(50 * share), "batch_size": 512}
    fast = {"learning_rate": 0.1, "max_epochs": round(60 * share), "batch_size": 512}
    small, large = sketch_sizes(study)
    runs = [
        ("EWC", 22.8, 0.01, 1, slow | {"penalty": "ewc"}),
        ("all data", 85.3, None, 1, slow | {"penalty": "none"}),
        (f"RSJ-{small}", 80.3, 1e-5, 3, fast | sketch(small)),
        (f"RSJ-{large}", 82.5, 1e-5, 3, fast | sketch(large)),
    ]
    for name, published, lam, n_seeds, options in runs:
        ours = [
            study.run(learn, study.images(), 0, width, lam, seed, **options)
            for seed in range(n_seeds)
        ]
        print(name, ours, flush=True)
        yield as_published(f"Figure 2, the notebook's settings: {name}", published, ours)


def permuted_as_published(study):
    n_tasks, wide, narrow, share = study.pick(quick=(2, 20, 8, 0.05), reduced=(10, 4704, 500, 1))
    linear = {"learning_rate": 1e-4, "max_epochs": round(80 * share)}
    net = {"learning_rate": 2e-4, "max_epochs": round(20 * share), "is_frozen": False}
    size = sketch_sizes(study)[0]
    runs = [
        ("MLP", "no penalty", 47.6, n_tasks, narrow, 0, net | {"penalty": "none"}),
        ("features", "EWC", 73.4, n_tasks, wide, 5e-6, linear | {"penalty": "ewc"}),
        # All ten tasks would take over two hours.
        ("features", f"RSJ-{size}, four tasks", 91.3, 4, wide, 1.5e-3, linear | sketch(size)),
    ]
    for model, name, published, count, width, lam, options in runs:
        ours = study.run(learn, study.images(), count, width, lam, 0, batch_size=100, **options)
        print(name, ours, flush=True)
        yield as_published(f"Figure 1, {model}, the notebook's settings: {name}", published, [ours])
