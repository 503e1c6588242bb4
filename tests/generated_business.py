"""Made-up tables in the shape of two business streams, for the guides where those are absent."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit


def lending_club(rng, n_rows=2500):
    X = pd.DataFrame(
        {
            "term": rng.choice(["term_36", "term_60"], n_rows),
            "int_rate": rng.uniform(5, 28, n_rows).round(2),
            "addr_state": rng.choice(["AZ", "CA", "NY", "TX"], n_rows),
            "annual_inc": rng.lognormal(11, 0.5, n_rows).round(-2),
        }
    )
    risk = expit(X["int_rate"] / 5 - np.log(X["annual_inc"]) + 5)
    target = np.where(rng.random(n_rows) < risk, "bad", "good")
    return X.assign(target=target, task=rng.choice([-1, -1, -1, *range(10)], n_rows))


def bike_hourly(rng):
    moments = pd.date_range("2011-01-01", "2011-07-31 23:00", freq="h")
    is_working = moments.day_of_week < 5
    temperature = 0.2 + moments.day_of_year / 400 + rng.normal(0, 0.08, len(moments))
    level = np.where(moments.hour < 6, 8, 120) * (
        1 + 2 * (is_working & moments.hour.isin([8, 17, 18]))
    )
    X = pd.DataFrame({"date": moments.strftime("%Y-%m-%d"), "hour": moments.hour})
    X = X.assign(working_day=is_working, temperature=np.round(temperature, 2))
    target = rng.poisson(level * (0.5 + temperature) * rng.gamma(20, 1 / 20, len(X)))
    return X.assign(target=target, task=0).sample(frac=0.4, random_state=0)


def write(folder):
    folder.mkdir()
    for make in lending_club, bike_hourly:
        make(np.random.default_rng(0)).to_csv(folder / f"{make.__name__}.csv.gz", index=False)


if __name__ == "__main__":
    write(Path("business"))
