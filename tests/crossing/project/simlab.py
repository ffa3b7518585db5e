import xsimlab as xs
from tank import drained


@xs.process
class Tank:
    leak = xs.variable(default=0.5)
    start = xs.variable(default=8.0)
    level = xs.variable(intent="out")

    def initialize(self):
        self.level = self.start

    @xs.runtime(args="step")
    def finalize_step(self, day):
        self.level = drained(self.level, self.leak, day)


model = xs.Model({"tank": Tank})
