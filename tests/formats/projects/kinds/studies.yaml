# The keys of each study, and under `then` the settings with which it is continued.
plain: &tank
  model: native.py:Tank
  clock: {stop: 2, step: 1}
  sweep: {leak: [0.25, 0.5]}
  seed: 7
  then: [clock.stop=4, "sweep.leak=[0.25, 0.5, 0.75]"]
composed:
  <<: *tank
  model: native.py:composed
  sweep: {tank__leak: [0.25, 0.5]}
  outputs:
    - {variables: [tank__level, gauges__total], every: 2}
    - {variables: [gauges__highest], at: end}
  then: &in_tank [clock.stop=4, "sweep.tank__leak=[0.25, 0.5, 0.75]"]
vectorized: {<<: *tank, model: "native.py:Tanks", replicates: 2, noise: common}
script: {<<: *tank, model: script.py, sweep: {tank__leak: [0.25, 0.5]}, then: *in_tank}
function:
  <<: *tank
  model: foreign.py:function
  clock: null
  then: &wider ["sweep.leak=[0.25, 0.5, 0.75]"]
program: {<<: *tank, model: "foreign.py:program", clock: null, then: *wider}
bmi: {<<: *tank, model: "foreign.py:bmi"}
simlab: {<<: *tank, model: "simlab.py:model", sweep: {tank__leak: [0.25, 0.5]}, then: *in_tank}
text_input:
  model: hymod
  clock: {start: 2012-03-01, stop: 2012-03-03, step: 1d}
  parameters: {rain: {file: weather.csv}, evaporation: {file: weather.csv, variable: pet}}
  sweep: {cmax: [50, 200]}
  then: [clock.stop=2012-03-05]
netcdf_input: {<<: *tank, parameters: {rain: {file: rain.nc}}}
sample:
  model: sir
  clock: {stop: 2, step: 1}
  sample: {n: 2, ranges: {beta: [0.2, 0.8]}}
  outputs: [infected]
  then: [clock.stop=4, sample.n=4]
latin_hypercube:
  <<: *tank
  sweep: {}
  sample: {method: lhs, n: 2, ranges: {leak: [0.2, 0.8]}}
  then: [clock.stop=4]
graph:
  model: network_sir
  clock: {stop: 2, step: 1}
  parameters: {contacts: {graph: contacts}, recovery: 0.2}
  sweep: {transmission: [0.3, 0.6]}
  outputs: [infected]
  then: [clock.stop=4]
scores:
  <<: *tank
  validation: &site
    {name: site, file: observed.csv, compare: {level: gauge}, metrics: [rmse, "fit.py:peak_error", crps]}
  then: *wider
start_from: {<<: *tank, clock: {start: 2, stop: 3, step: 1}, start_from: plain.zarr, then: [clock.stop=5]}
calibration:
  <<: *tank
  sweep: {}
  validation: {<<: *site, metrics: rmse}
  calibrate: {ranges: {leak: [0, 1], rain: [0, 1]}, population: 4, budget: 8, store: calibration.zarr}
  then: [calibrate.budget=16]
