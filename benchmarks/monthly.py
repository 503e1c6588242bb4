"""What the owner of a monthly model sees: next month's error, its intervals, and drift alarms."""

import numpy as np
import pandas as pd
from sklearn.metrics import mean_absolute_error

from benchmarks.business import continual, lightgbm, parse_arguments, run, typed

RUSH_HOURS = [8, 17, 18]
# Metres for kilometres, a share for a percentage, cents for dollars, and so on.
WRONG_UNITS = [1000, 0.01, 100, 0.001, 10, 0.1]


def forecast(train, test, seed):
    """Each calendar month of bike_hourly is predicted before it is learned."""
    if "working_day" not in train.X:
        return None
    all_rows, _ = typed(train, test)
    months = pd.to_datetime(train.X["date"]).dt.to_period("M")
    model, results = continual(train, seed), []
    for month in sorted(set(months)):
        rows = train.take(np.flatnonzero(months == month))
        if hasattr(model, "tasks_"):
            past, own = (
                all_rows.take(np.flatnonzero(s)) for s in (months < month, months == month)
            )
            low, high = model.predict_interval(rows.X).T
            result = rows.X[["working_day", "hour"]].assign(y=rows.y, low=low, high=high)
            peer = lightgbm(train, seed).fit(past.X, past.y)
            results.append(result.assign(ours=model.predict(rows.X), peer=peer.predict(own.X)))
        model.partial_fit(rows.X, rows.y, month)
    result = pd.concat(results)
    is_covered, width = result.y.between(result.low, result.high), result.high - result.low
    is_rush = result.working_day & result.hour.isin(RUSH_HOURS)
    return {
        "error": mean_absolute_error(result.y, result.ours),
        "lightgbm's": mean_absolute_error(result.y, result.peer),
        "% within 90%": 100 * is_covered.mean(),
        "at rush hour": 100 * is_covered[is_rush].mean(),
        "width": width.mean(),
        "width at rush hour": width[is_rush].mean(),
    }


def drift(train, test, seed):
    """Each task is checked as it is, and with each column of many numbers in a wrong unit."""
    if not any("date" in name for name in train.X):
        return None
    model, alarms, named = continual(train, seed), [], []
    for number, task in enumerate(train.tasks()):
        if number:
            alarms.append(model.drift_report(task.X, task.y).drifted)
            amounts = [n for n in task.X.select_dtypes("number") if task.X[n].nunique() > 12]
            for turn, name in enumerate(amounts + ["y"] * (not train.has_classes)):
                factor = WRONG_UNITS[(number + turn) % len(WRONG_UNITS)]
                X = task.X if name == "y" else task.X.assign(**{name: task.X[name] * factor})
                report = model.drift_report(X, task.y * factor if name == "y" else task.y)
                named.append(report.drifted and name in report.columns)
        model.partial_fit(task.X, task.y, number)
    return {"alarms in 9": sum(alarms), "wrong units": len(named), "named": sum(named)}


PARTS = {part.__name__: part for part in (forecast, drift)}

if __name__ == "__main__":
    run(parse_arguments(__doc__, PARTS), PARTS)
