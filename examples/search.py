"""
Searching over λ and the sketch size
====================================

``GridSearchCV`` tunes a Pipeline on a stream, and the map shows what each setting costs.
"""

import matplotlib.pyplot as plt
import numpy as np
import sklearn
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler

from sklearn_cl import ContinualRidgeClassifier, RandomReLUFeatures, TaskSequence
from sklearn_cl.datasets import make_split_tasks
from sklearn_cl.metrics import make_continual_scorer
from sklearn_cl.model_selection import TaskKFold

X, y, task = make_split_tasks(*load_digits(return_X_y=True), n_tasks=5).stack()

lams, sizes = [0.01, 0.1, 1, 10, 100], [5, 20, 80]
model = ContinualRidgeClassifier(features=RandomReLUFeatures(300), penalty="sketch", random_state=0)
search = GridSearchCV(
    TaskSequence(Pipeline([("scale", MinMaxScaler(clip=True)), ("model", model)])),
    {"estimator__model__lam": lams, "estimator__model__sketch_size": sizes},
    cv=TaskKFold(3),
    scoring={name: make_continual_scorer(name) for name in ("average_score", "neg_forgetting")},
    refit="average_score",  # forgetting alone would pick a model that learns nothing new
    error_score="raise",
)
with sklearn.config_context(enable_metadata_routing=True):
    search.fit(X, y, task_id=task)
print(f"best: {search.best_params_}, average accuracy {search.best_score_:.3f}")

figure, axes = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
maps = {
    "average accuracy": (search.cv_results_["mean_test_average_score"], "Blues"),
    "forgetting": (-search.cv_results_["mean_test_neg_forgetting"], "Reds"),
}
for ax, (title, (scores, colours)) in zip(axes, maps.items(), strict=True):
    grid = scores.reshape(len(lams), len(sizes))
    ax.imshow(grid, cmap=colours, vmin=0, vmax=1.6, aspect="auto")  # light enough to write on
    for (row, column), score in np.ndenumerate(grid):
        ax.text(column, row, f"{score:.2f}", ha="center", va="center")
    ax.set_xticks(range(len(sizes)), sizes)
    ax.set_yticks(range(len(lams)), lams)
    ax.set(title=title, xlabel="sketch size s", ylabel="λ")
figure.savefig("search.png")
