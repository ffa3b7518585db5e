"""`prefect-ensemble init`"""

import argparse
import json
from pathlib import Path

from prefect_ensemble.errors import InputError

SCHEMA = "study.schema.json"
LINK = f"# yaml-language-server: $schema={SCHEMA}"
FILES = {
    "model.py": '''\
from prefect_ensemble import Process, param, state


class Growth(Process):
    """A population that grows towards a limit, with good and bad years."""

    rate: float = param(0.5, units="1/year", ge=0, description="growth while it is small")
    capacity: float = param(1000.0, gt=0, description="what the habitat can support")
    noise: float = param(0.1, ge=0, description="spread of the yearly growth")

    population: float = state(units="animals")

    def initialize(self, ctx):
        self.population = 10.0

    def step(self, ctx):
        growth = self.rate * (1 - self.population / self.capacity) * ctx.dt
        luck = self.noise * ctx.rng.normal() * ctx.dt**0.5
        self.population *= 1 + growth + luck
''',
    "study.yaml": LINK
    + """
model: model.py:Growth
clock: {start: 0, stop: 30, step: 0.1}
parameters:                  # the same for every member
  capacity: 500
sweep:                       # every combination; add values later, and only those run
  rate: {linspace: [0.2, 1.0, 5]}
  noise: [0.05, 0.1]
replicates: 4
outputs:
  - {variables: [population], every: 1}
store: results/growth.zarr
""",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", default=".", help="the folder to write in (default: this one)"
    )
    parser.add_argument(
        "--schema",
        action="store_true",
        help=f"write or renew only {SCHEMA}, with which editors complete and check a study",
    )


def execute(arguments: argparse.Namespace) -> int:
    from prefect_ensemble.study.schema import study_schema

    folder, schema = Path(arguments.folder), {SCHEMA: json.dumps(study_schema(), indent=2) + "\n"}
    if arguments.schema:
        _write(folder, schema)
        print(f"Wrote {folder / SCHEMA}. Begin each study beside it with this line:\n  {LINK}")
        return 0
    for name in FILES:
        if (folder / name).exists():
            raise InputError(
                f"{folder / name} exists. Name a new folder: prefect-ensemble init DIR"
            )
    _write(folder, FILES | schema)
    print(f"Wrote {', '.join(str(folder / name) for name in FILES)} and {folder / SCHEMA}. Next:")
    print(f"  prefect-ensemble run {folder / 'study.yaml'}")
    return 0


def _write(folder: Path, files: dict[str, str]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text)
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}. Name another.") from None
