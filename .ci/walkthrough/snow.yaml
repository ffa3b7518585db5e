model: snow.py:Snowpack
clock: {start: 2025-03-01, stop: 2025-03-07, step: 1d}
parameters:
  temperature: {file: weather.csv}
  snowfall: {file: weather.csv}
sweep:
  melt_factor: {linspace: [1, 10, 10]}
batch_size: 1
watch: {ignore: [HOLD]}
store: snow.zarr
