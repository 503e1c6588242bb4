"""
Tuning λ and s for a CNN
========================

Any torch module can be searched. The digits arrive in three tasks, each turned further, and
the net keeps a sketch of s rows of each task's Jacobian.
"""

import sklearn
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from torch import nn

from sklearn_cl import ContinualNetClassifier
from sklearn_cl.datasets import make_rotated_tasks
from sklearn_cl.metrics import make_continual_scorer
from sklearn_cl.model_selection import TaskKFold


def cnn(channels):
    return nn.Sequential(
        nn.Conv2d(1, channels, 3), nn.ReLU(), nn.Flatten(), nn.Linear(36 * channels, 10)
    )


X, y = load_digits(return_X_y=True)
stream = make_rotated_tasks(X / 16, y, angles=[0, 45, 90]).subsample(400)
X, y, task = stream.stack()

search = GridSearchCV(
    ContinualNetClassifier(
        cnn, module__channels=8, penalty="sketch", head="trained", max_epochs=25, random_state=0
    ),
    {"lam": [0.01, 1, 100], "sketch_size": [2, 32]},
    cv=TaskKFold(2),
    scoring=make_continual_scorer("average_score"),
    error_score="raise",
)
with sklearn.config_context(enable_metadata_routing=True):
    search.fit(X.reshape(-1, 1, 8, 8), y, task_id=task)

results = search.cv_results_
for params, score in zip(results["params"], results["mean_test_score"], strict=True):
    print(f"λ = {params['lam']:<5} s = {params['sketch_size']:<3} average accuracy {score:.2f}")
print("best:", search.best_params_)
