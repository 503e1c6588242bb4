"""Figure 2 as the author's notebook runs it: by Adam, at its λ, on pixels divided by 255 twice.

The notebook's loss is a mean over the rows and the ten outputs, so its λ is ours over 10·n.
"""

import numpy as np
import torch
from torch import nn

from sklearn_cl import ContinualNetClassifier

from .sketch_mnist import sketch_sizes
from .study import Claim, load_images, verdict

# How near a published accuracy counts as the same, in points.
NEAR = 2.0


def learn(images, width, scale, lam, **options):
    """Return the final accuracy. Without a λ, all rows are learned at once."""
    X, X_test, y, y_test = load_images(*images)
    torch.manual_seed(0)
    frozen = nn.Linear(X.shape[1], width).requires_grad_(False)
    X, X_test = (frozen(torch.tensor(scale * x).float()).relu_().numpy() for x in (X, X_test))
    model = ContinualNetClassifier(nn.Linear(width, 10), alpha=0, damping=0, random_state=0)
    model.set_params(batch_size=512, learning_rate_schedule="constant", **options)
    if lam is None:
        return 100 * model.fit(X, y).score(X_test, y_test)
    for task in range(5):
        rows = np.flatnonzero(y // 2 == task)
        model.set_params(lam=lam * 10 * len(rows))
        model.partial_fit(X[rows], y[rows], task, classes=range(10))
    return 100 * model.score(X_test, y_test)


def split_as_published(study):
    width, share = study.pick(quick=(20, 0.02), reduced=(3136, 1))
    slow = {"learning_rate": 0.01, "max_epochs": round(50 * share)}
    fast = {"learning_rate": 0.1, "max_epochs": round(60 * share), "penalty": "sketch"}
    small, large = sketch_sizes(study)
    runs = [
        ("EWC", 22.8, 0.01, slow | {"penalty": "ewc"}),
        ("all data", 85.3, None, slow | {"penalty": "none"}),
        (f"RSJ-{small}", 80.3, 1e-5, fast | {"sketch_size": small}),
        (f"RSJ-{large}", 82.5, 1e-5, fast | {"sketch_size": large}),
    ]
    for name, published, lam, options in runs:
        ours = study.run(learn, study.images(), width, 1 / 255, lam, **options)
        claim = f"Figure 2, the notebook's settings: {name}"
        yield Claim(claim, f"{published}", f"{ours:.1f}", verdict(abs(ours - published) <= NEAR))
