"""A short day with the extras, on the lowest versions that pyproject.toml allows.

The first run starts Prefect's own server; the others use that of the first argument.
"""

import re
import subprocess
import sys
from importlib.metadata import requires, version
from pathlib import Path

import pandas as pd
import xarray as xr
from packaging.version import Version

from prefect_ensemble import export_results, open_results

STUDY = """
model: snow.py:Snowpack
clock: {start: 2025-03-01, stop: 2025-03-07, step: 1d}
parameters:
  temperature: {file: weather.nc}
  snowfall: {file: weather.csv}
sweep:
  melt_factor: [3, 3.5]
store: snow.zarr
validation: {name: site, file: observed.csv, compare: snow}
tensorboard: logs
calibrate: {ranges: {melt_factor: [3, 4]}, objective: site__snow__rmse, budget: 16, method: cmaes}
sensitivity: {ranges: {melt_factor: [3, 4]}, n: 16, of: [snow]}
"""


def command(words: str, api: str = "") -> str:
    print(f"$ prefect-ensemble {words}", flush=True)
    server = [f"PREFECT_API_URL={api}"] if api else []
    program = ["env", *server, "prefect-ensemble", *words.split()]
    done = subprocess.run(program, capture_output=True, text=True, timeout=300)
    print(done.stderr + done.stdout)
    assert done.returncode == 0
    assert "Warning" not in done.stderr
    return done.stdout


# A bound that another library raises would be declared, and never tried.
for name, bound in re.findall(r"(?m)^([\w-]+)>=([\d.]+)", "\n".join(requires("prefect-ensemble"))):
    assert Version(version(name)) == Version(bound), f"{name} is {version(name)}, not {bound}"

days = pd.date_range("2025-03-01", periods=6)
xr.Dataset({"temperature": ("time", [-5, -5, 2, 2, 2, 2])}, {"time": days}).to_netcdf("weather.nc")
Path("snow.yaml").write_text(STUDY)

assert "2 computed" in command("run snow.yaml")
assert open_results("snow.zarr").snow[:, -1].values.tolist() == [76, 72]
assert list(Path("logs/site").iterdir())
assert "melt_factor" in command("calibrate snow.yaml", sys.argv[1])
assert "melt_factor" in command("sensitivity snow.yaml", sys.argv[1])

for engine in ("netcdf4", "h5netcdf", "scipy"):
    exported = export_results("snow.zarr", f"{engine}.nc", engine=engine)
    assert xr.load_dataset(exported).snow[1, -1] == 72
table = pd.read_parquet(export_results("snow.zarr", "snow.parquet", variables="snow"))
assert table.snow.iloc[-1] == 72
assert "#SBATCH" in command("plan snow.yaml --set cluster.queue_system=slurm")

# The other extras need servers or special files, so only their imports are tried.
for module in ("obstore.auth.boto3", "python_calamine", "rasterio"):
    __import__(module)
__import__("prefect_ensemble.store.volumes.bucket_zarr")
__import__("prefect_ensemble.graph.redis.storage")
