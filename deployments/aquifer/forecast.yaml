# The drawdown after a year at twice the rate, for each field that match.yaml found.
model: aquifer.py:aquifer
clock: {start: 0, stop: 360, step: 360, unit: days}
cases: {store: results/fields.zarr}
parameters: {pumping: 1600}
outputs: [drawdown, baseflow]
store: results/forecast.zarr
