# The next 30 days under three demands, from the nightly store's latest state.
# It runs whenever that store has been advanced, and keeps a store for each date.
model: reservoir.py:Reservoir
clock: {start: 0, stop: 30, step: 1, unit: days}
start_from: results/nightly.zarr
sweep:
  demand: [0.8, 1.0, 1.4]
replicates: 50
seed: 1                             # not the noise that the nightly store began with
noise: common
store: results/outlook-{date}.zarr
