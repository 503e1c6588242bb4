"""
Learning without the old rows
=============================

First, raw monthly frames that are deleted once learned, beside boosting refitted on all of them.
Then digits, two at a time: scikit-learn's network forgets each pair as it learns the next.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.neural_network import MLPClassifier

from sklearn_cl import ContinualClassifier, ContinualMLPClassifier, ContinualRegressor
from sklearn_cl.datasets import make_split_tasks
from sklearn_cl.metrics import average_score, forgetting
from sklearn_cl.model_selection import evaluate_stream
from sklearn_cl.plotting import ScoreCurveDisplay, ScoreMatrixDisplay

rng = np.random.default_rng(0)


def deliveries(month, n_rows=250):
    """Generated orders, and their hours. May brings a new depot, and July a new column."""
    frame = pd.DataFrame(
        {
            "ordered": pd.Timestamp(2025, month, 1) + pd.to_timedelta(rng.random(n_rows) * 28, "D"),
            "depot": rng.choice(["north", "south", "harbour"][: 2 + (month >= 5)], n_rows),
            "km": rng.lognormal(4, 0.8, n_rows),
            "kg": rng.lognormal(1, 1, n_rows),
            "express": rng.random(n_rows) < 0.3,
        }
    )
    speed = frame["depot"].map({"north": 1.0, "south": 1.4, "harbour": 0.7})
    hours = 2 * np.sqrt(frame["km"]) / speed + 8 * (frame["kg"] > 8) + rng.normal(0, 2, n_rows)
    hours += 10 * (frame["ordered"].dt.day_of_week > 4) + 12 * ~frame["express"]
    frame["kg"] = frame["kg"].mask(rng.random(n_rows) < 0.1)
    return frame.drop(columns=["express"] * (month < 7)), hours


def for_boosting(frame):
    return frame.assign(ordered=frame["ordered"].dt.day_of_week).astype(
        {"depot": "category"} | dict.fromkeys(frame.columns.intersection(["express"]), float)
    )


model, kept, errors = ContinualRegressor(random_state=0), [], {}
for month in range(1, 10):
    frame, hours = deliveries(month)
    model.partial_fit(frame, hours, month)
    kept.append((frame, hours))  # only for boosting
    all_rows, all_hours = (pd.concat(parts) for parts in zip(*kept, strict=True))
    boosting = HistGradientBoostingRegressor(random_state=0).fit(for_boosting(all_rows), all_hours)
    frame, hours = deliveries(month, 1000)
    errors[month] = {
        "ContinualRegressor, no old rows": np.abs(model.predict(frame) - hours).mean(),
        "boosting, all rows": np.abs(boosting.predict(for_boosting(frame)) - hours).mean(),
    }
errors = pd.DataFrame(errors).T.rename_axis("month")
print("Columns:", model.column_kinds_)
print("Mean error in hours on held-out orders. A new column comes in month 7.\n")
print(errors.round(2), end="\n\n")

X, y = load_digits(return_X_y=True)
train, test = make_split_tasks(X / 16, y, n_tasks=5).train_test_split()

models = {
    # Its partial_fit makes one pass, so small batches give it enough steps to learn a task.
    "MLPClassifier": MLPClassifier((500,), batch_size=4, random_state=0),
    "ContinualMLPClassifier": ContinualMLPClassifier(random_state=0),
    "ContinualClassifier": ContinualClassifier(random_state=0),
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

figure, (first, *axes) = plt.subplots(1, 4, figsize=(17, 4), layout="constrained")
errors.plot(ax=first, marker="o", title="Raw monthly frames", ylabel="mean error, hours", ylim=0)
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
