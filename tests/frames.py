"""A year's quarters of a raw frame, which gains categories, columns and gaps as it goes."""

import numpy as np
import pandas as pd

TOWNS = {"Ayr": 0.0, "Rye": 1.0, "Ely": -1.0, "東京": 2.0}
NOTES = {"quiet street and a small garden": 1.0, "next to the motorway, very loud": -1.0}


def quarter(number, n_rows=150, seed=0):
    """Return X and a target that depends on every column but ``id``."""
    rng = np.random.default_rng([seed, number])
    area = rng.normal(9000, 2000, n_rows).round()
    X = pd.DataFrame(
        {
            "area": area,
            "floor": np.zeros(n_rows, int) if number == 0 else rng.integers(0, 4, n_rows),
            "town": rng.choice(list(TOWNS)[: number + 1], n_rows),
            "lift": rng.random(n_rows) < 0.5,
            "sold": pd.Timestamp("2024")
            + pd.to_timedelta(91 * number + rng.integers(0, 91, n_rows), "D"),
            "note": rng.choice(list(NOTES), n_rows),
            "id": [f"flat-{seed}-{number}-{row}" for row in range(n_rows)],
        }
    )
    y = np.sin(X["area"] / 2000) + X["floor"] * X["lift"] / 2 + X["town"].map(TOWNS)
    y += X["note"].map(NOTES) + (X["sold"].dt.day_of_week > 4) + rng.normal(0, 0.1, n_rows)
    if number >= 1:
        is_gap = rng.random(n_rows) < 0.2
        X["area"] = X["area"].mask(is_gap)
        y = y.mask(is_gap, y - np.sin(area / 2000) + 2)
    if number >= 2:
        X["rating"] = rng.normal(size=n_rows).round(2)
        X["agent"] = rng.choice(["north", "south", None], n_rows)
        y += X["rating"] + (X["agent"] == "north")
    return X, y.to_numpy(float)


def year(n_rows=150, seed=0):
    return [quarter(number, n_rows, seed) for number in range(4)]


def pooled(quarters):
    frames, targets = zip(*quarters, strict=True)
    return pd.concat(frames, ignore_index=True), np.concatenate(targets)


def learned(model, quarters):
    for number, (X, y) in enumerate(quarters):
        model.partial_fit(X, y, number)
    return model
