"""Imported last by the fork server, and by nothing else."""

import gc
import signal

# A signal to the whole process group must leave the workers time for their checkpoints, and Dask
# takes the fork server's death for theirs. It still ends when its parent does.
for _name in ("SIGTERM", "SIGUSR1", "SIGUSR2"):
    signal.signal(getattr(signal, _name), lambda *_: None)

# The collector would otherwise touch every imported object, and so copy it into each worker.
gc.freeze()
gc.enable()
