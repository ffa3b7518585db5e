# The keys of each study. golden.py explains `first`, `killed_after` and `then`.
statistics: &statistics
  model: tanks.py:Traced
  clock: {stop: 6, step: 1}
  sweep: {leak: [0.25, 0.5]}
  outputs:
    - {variables: [level, luck]}
    - {variables: [level], every: 4, reduce: [mean, sum, min], dim: spell}
    - {variables: [level], at: end, reduce: [max, argmin, argmax]}
  then: [clock.stop=8]
vectorized_statistics: {<<: *statistics, model: "tanks.py:Tanks"}
compiled: {<<: *statistics, model: "tanks.py:Compiled"}
global_generator: &tank
  model: tanks.py:Careless
  clock: {stop: 6, step: 1}
  sweep: {leak: [0.25, 0.5]}
  then: [clock.stop=8]
warm_up: {<<: *tank, model: "tanks.py:Traced", outputs: [{variables: [level], every: 1, from: 5}]}
labels:
  <<: *tank
  model: tanks.py:Labelled
  sweep: {}
  cases: cases.csv
declared:
  <<: *tank
  model: foreign.py:declared
  clock: null
  then: ["sweep.leak=[0.25, 0.5, 0.75]"]
converted_time:
  <<: *tank
  model: foreign.py:hourly
  clock: {stop: 2, step: 1, unit: d}
  then: [clock.stop=4]
nonfinite: {<<: *tank, model: "tanks.py:Traced", sweep: {start: [8, .inf]}}
distributions:
  model: tanks.py:Drawn
  clock: {stop: 6, step: 1}
  outputs: [level]
  sample:
    n: 3
    ranges:
      leak: {choice: [0.25, 0.5]}
      a: {loguniform: [1, 1000000]}
      b: {normal: [2000, 1000], ge: 0}
      c: {lognormal: [5000, 0.3]}
      d: {exponential: 2000}
      e: {triangular: [0, 1000, 4000]}
    require: ["b < d"]
  then: [clock.stop=8, sample.n=5]
accepted_change: {<<: *tank, model: "tanks.py:Traced", first: [clock.stop=4, seed=1]}
opened: &opened {<<: *tank, model: "tanks.py:Reading", watch: {files: [listed.txt]}}
opened_killed: {<<: *opened, killed_after: "*/status/c*", then: []}
revised:
  <<: *tank
  model: tanks.py:Traced
  clock: {stop: 8, step: 1}
  parameters: {rain: {file: rain-2.csv}}
  checkpoint: {revise_within: 3}
  first: [parameters.rain.file=rain-1.csv]
  then: [parameters.rain.file=rain-3.csv]
kalman: &kalman
  model: tanks.py:Traced
  clock: {stop: 6, step: 1}
  sweep: {start: [6, 7, 9, 10]}
  validation: &gauge {name: gauge, file: observed.csv, compare: {level: gauge}, error: {normal: 0.5}}
  assimilate: {observations: gauge, update: [level], inflation: 1.25}
  then: [clock.stop=8]
kalman_killed: &in_blocks
  <<: *kalman
  encoding: {level: {chunks: {member: 2}}}
  killed_after: "*/step-4/analysis-1"
particle:
  <<: *kalman
  assimilate: {observations: gauge, update: [level, start], method: particle}
particle_killed:
  <<: *in_blocks
  assimilate: {observations: gauge, update: [level, start], method: particle}
localized:
  <<: *kalman
  model: tanks.py:Row
  validation: {<<: *gauge, file: sites.csv, compare: {levels: gauge}}
  assimilate: {observations: gauge, update: [levels], localize: {x: {half_width: 1, period: 10}}}
posterior: &posterior
  model: tanks.py:Reading
  clock: {stop: 8, step: 1}
  outputs: [level]
  validation: {<<: *gauge, error: {normal: scatter}}
  # Choices, as a round is replayed only if its parameters are the same to the last bit.
  posterior: &priors
    ranges: {start: {choice: [4, 6, 8, 10, 12, 14]}, scatter: {choice: [0.25, 0.5]}}
    members: 40
    store: posterior.zarr
  then: []
posterior_killed:
  <<: *posterior
  posterior: {<<: *priors, store: posterior_killed.zarr}
  killed_after: "*/00002.npz"
