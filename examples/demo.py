"""
Learning digits two at a time
=============================

scikit-learn's network forgets each pair of digits as it learns the next. These two do not.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

from sklearn_cl import ContinualMLPClassifier, ContinualRidgeClassifier, RandomReLUFeatures
from sklearn_cl.datasets import make_split_tasks
from sklearn_cl.metrics import average_score, forgetting
from sklearn_cl.model_selection import evaluate_stream
from sklearn_cl.plotting import ScoreCurveDisplay, ScoreMatrixDisplay

X, y = load_digits(return_X_y=True)
train, test = make_split_tasks(X / 16, y, n_tasks=5).train_test_split()

models = {
    # Its partial_fit makes one pass, so small batches give it enough steps to learn a task.
    "MLPClassifier": MLPClassifier((500,), batch_size=4, random_state=0),
    "ContinualMLPClassifier": ContinualMLPClassifier(random_state=0),
    "ContinualRidgeClassifier": ContinualRidgeClassifier(
        features=RandomReLUFeatures(1000), random_state=0
    ),
}
results = {name: evaluate_stream(model, train, test) for name, model in models.items()}
pairs = [f"{a} and {b}" for a, b in train.definition["class_groups"]]


def print_row(label, cells):
    print(f"{label:12}" + "".join(f"{cell:>26}" for cell in cells))


matrices = [result.scores for result in results.values()]
print("Accuracy on held-out digits: just after their task -> after all five tasks\n")
print_row("digits", results)
for j, pair in enumerate(pairs):
    print_row(pair, [f"{R[j, j]:.0%} -> {R[-1, j]:4.0%}" for R in matrices])
print_row("average", [f"{average_score(R):.1%}" for R in matrices])
print_row("forgetting", [f"{forgetting(R):.1%}" for R in matrices])

figure, axes = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
ticks = [pair.replace(" and ", ", ") for pair in pairs]
for ax, name in zip(axes[:2], results, strict=False):
    ScoreMatrixDisplay(results[name].scores, task_ids=ticks).plot(
        ax, colorbar=False, vmin=0, vmax=1
    )
    ax.set_title(name)
by_method = dict(zip(results, matrices, strict=True))
ScoreCurveDisplay(by_method, task_ids=ticks, score_name="accuracy").plot(axes[2])
figure.savefig("forgetting.png")
print("\nThe picture is in forgetting.png.")
