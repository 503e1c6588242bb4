"""
Score against memory
====================

The penalties differ in how much they keep of old tasks. This shows what each byte buys.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

from sklearn_cl import ContinualRidgeClassifier, RandomReLUFeatures
from sklearn_cl.datasets import make_split_tasks
from sklearn_cl.metrics import average_score
from sklearn_cl.model_selection import evaluate_stream

X, y = load_digits(return_X_y=True)
train, test = make_split_tasks(X / 16, y, n_tasks=5).train_test_split()
sizes = {
    "ewc": [None],
    "sketch": [1, 3, 10, 30, 100],
    "lowrank": [1, 3, 10, 30, 100],
    "exact": [None],
}

figure, ax = plt.subplots(layout="constrained")
for penalty in sizes:
    points = []
    for size in sizes[penalty]:
        model = ContinualRidgeClassifier(
            features=RandomReLUFeatures(500), penalty=penalty, sketch_size=size, random_state=0
        )
        result = evaluate_stream(model, train, test)
        points.append((result.memory_bytes[-1] / 1000, average_score(result.scores)))
        print(f"{penalty:8} s={size or '-':<4} {points[-1][0]:6.0f} kB  {points[-1][1]:.3f}")
    ax.plot(*zip(*points, strict=True), marker="o", label=penalty)
ax.set(xscale="log", xlabel="memory kept of old tasks (kB)", ylabel="average accuracy")
ax.legend()
figure.savefig("score_against_memory.png")
