# The keys of each study. golden.py explains `killed_after` and `then`.
spin_up: &spin_up
  model: tanks.py:Showered
  clock: {stop: 3, step: 1}
  sweep: {leak: [0.25, 0.5]}
  then: []
onward:
  <<: *spin_up
  clock: {start: 3, stop: 6, step: 1}
  start_from: spin_up.zarr
  then: [clock.stop=8]
kalman: &kalman
  model: tanks.py:Showered
  clock: {stop: 5, step: 1}
  sweep: {leak: [0.25, 0.375, 0.5, 0.625], rain: [0.25, 0.5]}
  outputs: [level, {variables: [level], every: 4, reduce: [mean, max], dim: spell}]
  validation: &gauge {name: gauge, file: observed.csv, compare: {level: gauge}, error: {normal: 0.5}}
  assimilate: {observations: gauge, update: [level, leak, rain]}
  then: [clock.stop=8]
particle:
  <<: *kalman
  assimilate: {observations: gauge, update: [level, leak, rain], method: particle}
outlook:
  model: tanks.py:Showered
  clock: {start: 5, stop: 7, step: 1}
  start_from: kalman.zarr
  then: [clock.stop=9]
perturbed: &tank
  model: tanks.py:Tank
  clock: {stop: 6, step: 1}
  sweep: {leak: [0.25, 0.5]}
  parameters: {rain: {file: rain.dat, reader: "readers.py:series"}}
  perturb: {rain: {lognormal: 0.3}, level: {normal: 0.5}}
  then: [clock.stop=8]
curious: {<<: *tank, model: "tanks.py:Curious", parameters: {}, perturb: {}}
packed:
  model: tanks.py:Tank
  clock: {stop: 2, step: 1}
  replicates: 64
  batch_size: 1
  then: [clock.stop=3]
stepped:
  model: programs.py:stepped
  clock: {stop: 2, step: 1}
  # A checkpoint holds small restart files itself, and names large ones that lie beside it.
  sweep: {ballast: [10, 70000]}
  then: [clock.stop=3]
flaky:
  model: programs.py:flaky
  sweep: {inflow: [1, 2]}
  retries: 0
  then: []
cmaes:
  <<: &search {model: "tanks.py:Tank", clock: {stop: 8, step: 1}, validation: *gauge, then: []}
  calibrate:
    {method: cmaes, ranges: &ranges {start: [4, 12], leak: [0, 1]}, population: 4, budget: 12, store: cmaes.zarr}
  killed_after: "cmaes-rounds/00002.npz"
surrogate:
  <<: *search
  calibrate: {method: surrogate, ranges: *ranges, population: 4, budget: 12, store: surrogate.zarr}
  killed_after: "surrogate-rounds/00002.npz"
smoother:
  <<: *search
  model: tanks.py:Layered
  posterior:
    method: smoother
    ranges: {layers: {normal: [4, 1], correlation: {depth: 2}}}
    members: 10
    budget: 30
    store: smoother.zarr
predictive:
  model: tanks.py:Layered
  clock: {stop: 2, step: 1}
  cases: {store: smoother.zarr}
  then: [clock.stop=3]
layered:
  model: showers.py:ShoweredLayers
  clock: {stop: 2, step: 1}
  sweep: {layers: [[1, 2, 3], [3, 2, 1]]}
  then: [clock.stop=4]
noisy:
  model: walks.py:Walks
  clock: {stop: 3, step: 1}
  validation: {<<: *gauge, error: {normal: 3}}
  posterior: {ranges: {slope: [-3, 0]}, members: 12, particles: 30, store: noisy.zarr}
  then: []
