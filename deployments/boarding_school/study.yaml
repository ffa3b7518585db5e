# Influenza in an English boarding school of 763 boys, from one case on day 0.
# The observations are from the British Medical Journal of 4 March 1978.
model: sir
clock: {start: 0, stop: 14, step: 0.02, unit: days}
parameters:
  population: 763
  infected0: 1
sweep:
  beta: {linspace: [1.2, 2.2, 101]}
  gamma: {linspace: [0.3, 0.6, 31]}
outputs:
  - {variables: [susceptible, infected, recovered], every: 1}
store: results/boarding_school.zarr
validation:
  - name: school
    file: observed.csv
    compare: {infected: in_bed}
    metrics: [rmse, nse]
    error: {negative_binomial: dispersion}

# For the commands of the same names.
calibrate:
  ranges: {beta: [0.5, 3], gamma: [0.1, 1]}
  budget: 480
sensitivity:
  ranges: {beta: [1.2, 2.2], gamma: [0.3, 0.6]}
  of: [{variable: infected, reduce: max}, recovered]
posterior:
  ranges:
    beta: {normal: [2, 1], ge: 0}
    gamma: {normal: [0.4, 0.5], ge: 0}
    dispersion: {exponential: 0.2}
