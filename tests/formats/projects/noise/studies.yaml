# The keys of each study. golden.py explains `then`.
spin_up: &spin_up
  model: tanks.py:Tank
  clock: {stop: 3, step: 1}
  sweep: {leak: [0.25, 0.5]}
  replicates: 2
  then: []
vectorized_spin_up: {<<: *spin_up, model: "tanks.py:Tanks"}
compiled_spin_up: {<<: *spin_up, model: "tanks.py:Compiled"}
onward: &onward
  <<: *spin_up
  clock: {start: 3, stop: 6, step: 1}
  start_from: spin_up.zarr
  then: [clock.stop=8, "sweep.gain=[1, 2]"]
vectorized_onward: {<<: *onward, model: "tanks.py:Tanks", start_from: vectorized_spin_up.zarr}
compiled_onward: {<<: *onward, model: "tanks.py:Compiled", start_from: compiled_spin_up.zarr}
common_onward: {<<: *onward, noise: common}
kalman: &kalman
  model: tanks.py:Tank
  clock: {stop: 5, step: 1}
  sweep: {leak: [0.25, 0.375, 0.5, 0.625], gain: [0.5, 1.0]}
  outputs: [level, {variables: [level], every: 4, reduce: [mean, max], dim: spell}]
  validation: {name: gauge, file: observed.csv, compare: {level: gauge}, error: {normal: 0.5}}
  assimilate: {observations: gauge, update: [level, leak, gain]}
  then: [clock.stop=8]
particle: &particle
  <<: *kalman
  assimilate: {observations: gauge, update: [level, leak, gain], method: particle}
vectorized_particle: {<<: *particle, model: "tanks.py:Tanks"}
compiled_particle: {<<: *particle, model: "tanks.py:Compiled"}
outlook:
  model: tanks.py:Tank
  clock: {start: 5, stop: 7, step: 1}
  start_from: kalman.zarr
  then: [clock.stop=9]
