"""
How much did that update forget?
================================

``estimated_forgetting_`` predicts the rise in the old rows' loss without them. Here they are
kept, to set the prediction against the truth over a range of λ.
"""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from sklearn_cl import ContinualMLPClassifier, ContinualRidgeClassifier, RandomReLUFeatures
from sklearn_cl.datasets import make_permuted_tasks

X, y = load_digits(return_X_y=True)
stream = make_permuted_tasks(X / 16, y, n_tasks=4).subsample(600)
ridge = partial(ContinualRidgeClassifier, features=RandomReLUFeatures(200), sketch_size=50)
net = partial(ContinualMLPClassifier, hidden_layer_sizes=100, max_epochs=20)
# Each family, its penalties, and the target of an output whose class a row does not have.
families = {
    "closed form": (ridge, ["exact", "lowrank", "sketch", "ewc"], -1),
    "net": (net, ["kfac", "sketch", "ewc"], 0),
}


def loss(model, X, y, off):
    targets = np.where(y[:, None] == model.classes_, 1, off)
    return np.sum((model.decision_function(X) - targets) ** 2) / 2


def true_and_estimated(model, off):
    model.partial_fit(*stream[0])
    for position in range(1, len(stream)):
        X_old, y_old, _ = stream[:position].stack()
        before = loss(model, X_old, y_old, off)
        model.partial_fit(*stream[position])
        yield loss(model, X_old, y_old, off) - before, model.estimated_forgetting_


figure, axes = plt.subplots(1, 2, figsize=(9, 4.5), layout="constrained")
for ax, (family, (make, penalties, off)) in zip(axes, families.items(), strict=True):
    for penalty in penalties:
        models = [make(penalty=penalty, lam=lam, random_state=0) for lam in (0.1, 1, 10)]
        true, estimated = np.transpose(
            [pair for m in models for pair in true_and_estimated(m, off)]
        )
        low, middle, high = np.percentile(estimated / true, [0, 50, 100])
        print(f"{family}, {penalty}: estimate / truth is {middle:.2f} ({low:.2f} to {high:.2f})")
        ax.loglog(true, estimated, "o", label=penalty)
    ax.plot(ax.get_xlim(), ax.get_xlim(), color="grey", zorder=0)
    ax.set(title=family, xlabel="true rise in the old rows' loss", ylabel="estimated_forgetting_")
    ax.legend()
figure.savefig("estimated_forgetting.png")
