"""What a notebook shows of a fitted model, below scikit-learn's diagram."""

from html import escape
from typing import Any

import pandas as pd

_MAX_ROWS = 24


def summary_html(history: list[dict[str, Any]], column_kinds: dict[Any, str]) -> str:
    tasks = pd.DataFrame(history).astype({"task": object})
    tables = {
        "Tasks, each scored before it was learned": tasks,
        "Columns": pd.DataFrame(column_kinds.items(), columns=["column", "read as"]),
    }
    # The class keeps a notebook from typesetting what stands between two dollar signs.
    return "".join(
        f"<details open class='tex2jax_ignore mathjax_ignore'><summary>{escape(title)} "
        f"({len(table)})</summary>"
        f"{table.to_html(index=False, max_rows=_MAX_ROWS, na_rep='', float_format='{:.4g}'.format)}"
        "</details>"
        for title, table in tables.items()
    )
