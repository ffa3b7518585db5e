"""Draws resuming.png from three real runs of one study, of which the first is killed."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from prefect_ensemble import InputError, Process, open_results, param, state

STUDY = f"""
model: {Path(__file__).absolute()}:SlowFlu
clock: {{stop: 9, step: 0.05, unit: days}}
sweep: {{beta: {{linspace: [2.9, 1.4, 6]}}}}
checkpoint: {{every_steps: 10}}
store: flu.zarr
"""
GROWTH = ["--set=clock.stop=14", "--set=sweep.beta={linspace: [2.9, 0.8, 8]}"]
RUNS = {
    "1. A run, ended by kill -9": "#c2410c",
    "2. The same command again": "#2a6fb0",
    "3. More members, later stop": "#2c8556",
}


class SlowFlu(Process):
    beta: float = param()
    in_bed: float = state()

    def initialize(self, ctx):
        self.healthy, self.in_bed = 762.0, 1.0

    def step(self, ctx):
        time.sleep(0.02)
        falling_ill = self.beta * self.healthy * self.in_bed / 763 * ctx.dt
        self.healthy -= falling_ill
        self.in_bed += falling_ill - 0.5 * self.in_bed * ctx.dt


def stored(folder):
    """With what checkpoints vouch for, which the usual mask leaves out."""
    try:
        return open_results(folder / "flu.zarr", mask=False).in_bed.load()
    except InputError:
        return np.zeros(0)


def after_each_run(folder):
    (folder / "flu.yaml").write_text(STUDY)
    command = [sys.executable, "-m", "prefect_ensemble", "simulate", "flu.yaml", "--workers=1"]
    with subprocess.Popen(command, cwd=folder) as first:
        while np.isfinite(stored(folder)).sum() < 2.52 * 180:
            time.sleep(0.02)
        first.kill()
    time.sleep(1)
    yield stored(folder)
    for words in (command, command + GROWTH):
        subprocess.run(words, cwd=folder, check=True)
        yield stored(folder)


def main():
    with tempfile.TemporaryDirectory() as folder:
        stages = list(after_each_run(Path(folder)))
    figure, panels = plt.subplots(1, 3, figsize=(10.5, 2.9), sharey=True, layout="constrained")
    before = None
    for panel, stage, (title, colour) in zip(panels, stages, RUNS.items(), strict=True):
        now = stage.reindex_like(stages[-1])
        kept = now.where(False) if before is None else before
        is_new = kept.isnull() | kept.shift(time=-1).isnull() & (kept.time < stage.time[-1])
        panel.plot(now.time, kept.T, color="#c4cad1", linewidth=1.3)
        panel.plot(now.time, now.where(is_new).T, color=colour, linewidth=1.6)
        panel.set(xlabel="day", xlim=(0, 14))
        panel.set_title(title, color=colour, loc="left", fontsize=11, fontweight="bold")
        panel.spines[["top", "right"]].set_visible(False)
        ends = now.notnull().sum("time").values
        for member in np.flatnonzero((ends > 0) & (ends < stage.time.size)):
            end = now[member, ends[member] - 1]
            panel.plot(end.time, end, "X", color="black", markersize=8)
        before = now
    panels[0].set_ylabel("boys in bed")
    panels[2].text(14, 400, "grey: already\nin the store", color="#6b7580", ha="right", va="top")
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    main()
