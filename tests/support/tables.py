"""A made-up table with every kind of column."""

import numpy as np
import pandas as pd

PLANS = {"basic": "stay", "Plus": "stay", "pro": "leave", "pro max": "leave"}


def customers(rows=120, seed=0):
    """The plan alone decides the label. The other columns are noise, with gaps."""
    random = np.random.default_rng(seed)
    plans = random.choice(list(PLANS), rows)
    table = pd.DataFrame(
        {
            "plan": plans,
            "amount": random.normal(500, 200, rows).round(3),
            "joined": pd.Timestamp("2025-01-01") + pd.to_timedelta(random.integers(400, size=rows), "D"),
            "vip": random.random(rows) < 0.3,
            "town": random.choice(["Åre", "Bern", "Cork"], rows),
            "label": [PLANS[plan] for plan in plans],
        }
    )
    table.loc[3, "amount"] = table.loc[5, "joined"] = table.loc[7, "town"] = None
    return table
