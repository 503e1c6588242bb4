"""
A data frame of mixed types, month by month
===========================================

The month is a column of the frame, so the search needs no metadata routing. Prices drift in
these generated sales, and the search finds how fast to let old months fade.
"""

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV

from sklearn_cl import ContinualRegressor, TaskSequence
from sklearn_cl.datasets import make_column_tasks
from sklearn_cl.metrics import make_continual_scorer
from sklearn_cl.model_selection import TaskKFold, evaluate_stream

rng = np.random.default_rng(0)
month = rng.integers(8, size=240)
sales = pd.DataFrame(
    {
        "month": pd.date_range("2025-01-01", periods=8, freq="MS")[month],
        "district": rng.choice(["north", "south", "centre"], 240),
        "has_garden": rng.random(240) < 0.4,
        "area": rng.uniform(30, 150, 240),
    }
)
price = (3 + 0.1 * month) * sales["area"] + 80 * (sales["district"] == "centre")
price += 30 * sales["has_garden"] + rng.normal(0, 40, 240)

model = TaskSequence(ContinualRegressor(random_state=0), task_column="month")

search = GridSearchCV(
    model,
    {"estimator__decay": [0.0, 0.5, 0.8, 1.0]},
    cv=TaskKFold(3, task_column="month"),
    scoring=make_continual_scorer("forward_transfer", "neg_mean_absolute_error"),
    error_score="raise",
).fit(sales, price)
print("Best at predicting the next month:", search.best_params_)

# Without a test stream, each month is scored before it is learned.
print(
    evaluate_stream(
        search.best_estimator_, make_column_tasks(sales, price, "month", period="month")
    )
)
