calibration:
  <<: &tank
    model: tank.py:Tank
    clock: {stop: 4, step: 1}
    validation: {name: gauge, file: gauge.csv, compare: level, error: {normal: 1}}
    then: []
  calibrate:
    ranges: &ranges {start: [4, 12], leak: [0, 1]}
    require: start * leak < 7
    population: 6
    budget: 24
    store: calibration.zarr
  killed_after: calibration.zarr/status/c/13
posterior:
  <<: *tank
  posterior: {ranges: *ranges, require: start * leak < 7, members: 30, store: posterior.zarr}
  killed_after: "*/00003.npz"
