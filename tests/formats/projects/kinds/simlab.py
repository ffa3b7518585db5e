import numpy as np
import xsimlab as xs


@xs.process
class Tank:
    leak = xs.variable(default=0.5)
    level = xs.variable(intent="out")

    def initialize(self):
        self.level = 8.0

    def finalize_step(self):
        self.level = self.level * (1 - self.leak) + np.random.random()


model = xs.Model({"tank": Tank})
