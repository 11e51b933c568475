"""Write the two made-up tables that the manual reads. No real pump was measured."""

from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parent
rng = np.random.default_rng(0)

# Bench tests: the head follows a pump curve, and the room's temperature has no effect.
rows = 240
speed, maker = rng.uniform(1800, 3000, rows).round(-1), rng.choice(["Acme", "Borg", "Crane"], rows)
flow, viscosity = rng.uniform(0, speed / 65), rng.uniform(1, 40, rows)
head = np.where(maker == "Borg", 58, 50) * (speed / 3000) ** 2 * (1 - viscosity / 300)
head -= np.where(maker == "Crane", 0.017, 0.011) * flow**2
pumps = pd.DataFrame(
    {
        "maker": maker,
        "speed": speed.astype(int),
        "flow": flow.round(1),
        "viscosity": np.where(rng.random(rows) < 0.05, np.nan, viscosity.round(1)),
        "room": rng.normal(20, 3, rows).round(1),
        "head": (head + rng.normal(0, 0.8, rows)).round(1),
    }
)
pumps.to_csv(HERE / "pumps.csv", index=False, lineterminator="\n")

# Inspections in the field, as a European spreadsheet would export them.
rows = 700
hours, vibration = 10 ** rng.uniform(2, 5, rows), rng.gamma(6, 0.5, rows)
fluid = rng.choice(["water", "oil", "slurry"], rows, p=[0.5, 0.3, 0.2])
wear = 2.4 * (np.log10(hours) - 3.8) + 1.5 * (vibration - 3) + 3 * (fluid == "slurry") - 1
inspections = pd.DataFrame(
    {
        "serial": [f"P-{number}" for number in rng.choice(range(10_000, 99_999), rows, False)],
        "inspected": pd.Timestamp("2024-01-01")
        + pd.to_timedelta(rng.integers(350, size=rows), "D"),
        "fluid": np.where(rng.random(rows) < 0.1, np.char.add(fluid, " "), fluid),
        "hours": hours.astype(int),
        "vibration": np.where(rng.random(rows) < 0.08, np.nan, vibration.round(2)),
        "verdict": np.where(wear + rng.logistic(size=rows) > 0, "worn", "sound"),
    }
)
inspections.loc[57, "vibration"] = -999  # The logger's code for a fault.
inspections.to_csv(
    HERE / "inspections.csv", sep=";", decimal=",", na_rep="?", index=False, lineterminator="\n"
)
