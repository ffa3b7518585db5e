# Each night's run moves this one store forward to that day, from where the last one ended.
model: reservoir.py:Reservoir
clock: {start: 2025-01-01, stop: 2025-01-31, step: 1d}
replicates: 50
store: results/nightly.zarr
