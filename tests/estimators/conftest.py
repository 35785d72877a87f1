import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def sales():
    """A raw table, and a price that depends on a number, a category and a date's weekday."""
    generator, count = np.random.default_rng(0), 500
    frame = pd.DataFrame(
        {
            "row": np.arange(1, count + 1),
            "name": [f"customer {index}" for index in range(count)],
            "面积": generator.uniform(20, 200, count),
            "city": generator.choice(["Oslo", "Lima", "北京"], count),
            "sold": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(generator.integers(0, 900, count), "D"),
            "currency": "EUR",
            "noise": np.where(generator.random(count) < 0.1, np.nan, generator.normal(size=count)),
        }
    )
    price = (
        1000 * frame["面积"] + 8e4 * (frame.city == "Oslo") + 6e4 * (frame.sold.dt.day_of_week > 4)
    )
    return frame, price + 1e6
