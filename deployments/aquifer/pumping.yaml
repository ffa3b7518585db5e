# A year of pumping at three rates. MODFLOW starts once for each step of the clock.
model: aquifer.py:aquifer
clock: {start: 0, stop: 360, step: 60, unit: days}
sweep: {pumping: [400, 800, 1600]}
store: results/pumping.zarr
