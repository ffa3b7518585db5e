"""Makes wells.csv and river.csv, from a random field. They are no measurements."""

from pathlib import Path

import numpy as np

from prefect_ensemble import Study, simulate

HERE, SHAPE = Path(__file__).parent, (16, 24)

rng = np.random.default_rng(1)
cells = np.indices(SHAPE).reshape(2, -1).T
correlation = np.exp(-np.linalg.norm(cells[:, None] - cells, axis=-1) / 6)
truth = (np.linalg.cholesky(correlation) @ rng.normal(size=len(cells))).reshape(SHAPE)

if __name__ == "__main__":
    model, clock = f"{HERE}/aquifer.py:aquifer", {"stop": 30, "step": 30}
    end = simulate(Study(model=model, clock=clock, parameters={"logk": truth})).isel(
        member=0, time=[-1]
    )
    wells = end.level + rng.normal(0, 0.05, end.level.shape)
    wells.to_series().rename("level").to_csv(HERE / "wells.csv", float_format="%.2f")
    river = end.baseflow + rng.normal(0, 10)
    river.to_series().rename("baseflow").to_csv(HERE / "river.csv", float_format="%.0f")
