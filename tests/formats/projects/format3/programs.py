"""Programs with restart files. `fill.sh` adds the inflow to the level in `level.rst`."""

from prefect_ensemble import ExternalProgram


def write_inflow(folder, values):
    (folder / "inflow.txt").write_text(f"{values['inflow']} {values['ballast']}\n")


def read_level(path):
    return float(path.read_text())


options = {
    "links": ["forcing"],
    "prepare": write_inflow,
    "parameters": {"inflow": 1, "ballast": 0},
    "restart": ["*.rst"],
    "results": {"level.out": read_level},
    "outputs": ["level"],
}
stepped = ExternalProgram(["./fill.sh"], stepped=True, **options)
flaky = ExternalProgram(["./fill.sh", "flaky"], **options)
