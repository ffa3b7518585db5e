# A patch of tracer spreads over a square: the report shows a field as a map.
model: diffusion
clock: {start: 0, stop: 2, step: 0.05, unit: s}
sweep:
  spread__diffusivity: {geomspace: [0.001, 0.01, 6]}
outputs:
  - {variables: [tracer__concentration], every: 0.5}
store: results/diffusion.zarr
