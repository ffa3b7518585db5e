# Measles in Consett in 1948, as Aaron King and Edward Ionides give it in their course on pomp.
# The model is noisy, so both searches get their likelihoods from a particle filter.
model: measles.py
clock: {start: 0, stop: 294, step: 1, unit: days}
outputs:
  - {variables: [susceptible, infected], every: 1}
  - {variables: [reports], every: 7, reduce: sum, dim: week}
store: results/measles.zarr
validation:
  - name: town
    file: reports.csv   # each week is labelled with its first day
    compare: {reports_sum: cases}
    error: {negative_binomial: 0.1}

calibrate:
  objective: likelihood
  ranges: &ranges
    beta: {loguniform: [2, 60]}
    rho: [0.02, 0.9]
    eta: [0.02, 0.9]
posterior:
  ranges: *ranges
