model: model.py:Walk
clock: {start: 0, stop: 4, step: 1}
sweep: {drift: [0, 1]}
encoding: {position: {chunks: {member: 2}}}
store: store.zarr
