"""A store says what made it, and never a secret."""

import hashlib
import json
import subprocess

import pytest
import xarray as xr

from prefect_ensemble import InputError, Study, export_results, simulate
from prefect_ensemble.cli import main
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.provenance import extract
from tests.support import contents, run, write

MODEL = """\
from prefect_ensemble import Process, param, state
from provenance_gain import GAIN

class M(Process):
    rate: float = param(1.0)
    rain: float = param(0.0)
    x: float = state()

    def initialize(self, ctx):
        self.x = 0.0

    def step(self, ctx):
        self.x += GAIN * self.rate + self.rain
"""
STUDY = """\
model: m.py:M  # a comment
clock: {stop: 2, step: 1}
parameters: {rain: {file: rain.csv}}
sweep: {rate: [1, 2]}
store: s.zarr
"""


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    rain = "t,rain\n0,1\n1,1\n"
    write(folder, m_py=MODEL, provenance_gain_py="GAIN = 2\n", rain_csv=rain, s_yaml=STUDY)
    return folder


def shown(capsys, *words):
    assert main(["provenance", *map(str, words)]) == 0
    return capsys.readouterr().out


def test_a_store_outlives_its_project_and_exports_carry_the_record(project, tmp_path, capsys):
    git = ["git", "-C", project, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (
        "init",
        "remote add origin https://me:hunter2@localhost/r",
        "add .",
        "commit -ma",
    ):
        subprocess.run([*git, *words.split()], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    store = tmp_path / "s.zarr"
    run(Study.from_file(project / "s.yaml"), store)
    project.rename(tmp_path / "gone")

    text = shown(capsys, store, "--extract", tmp_path / "out")
    assert commit in text
    assert str(project / "rain.csv") in text
    found = {path.name: data.decode() for path, data in contents(tmp_path / "out").items()}
    assert found == {"s.yaml": STUDY, "m.py": MODEL, "provenance_gain.py": "GAIN = 2\n"}
    assert b"hunter2" not in b"".join(contents(store).values())
    export_results(store, tmp_path / "plain.zarr")
    (version,) = json.loads(xr.open_zarr(tmp_path / "plain.zarr").provenance)["versions"]
    assert version["files"] == {}
    assert version["digests"]["m.py"] == hashlib.sha256(MODEL.encode()).hexdigest()
    export_results(store, tmp_path / "copy.zarr", with_source=True)
    carried = xr.open_zarr(tmp_path / "copy.zarr").attrs["provenance"]
    assert json.loads(carried) == json.loads(shown(capsys, store, "--json"))


def test_each_accepted_change_has_its_code_and_its_members(project, capsys):
    store, out = project / "s.zarr", project / "out"
    run(Study.from_file(project / "s.yaml"), store)
    write(project, provenance_gain_py="GAIN = 30\n")
    wider = Study.from_file(project / "s.yaml", ["sweep.rate=[1,2,3]"])
    run(wider, store, accept_change=True)
    run(wider, store, redo=0)
    (change,) = json.loads(shown(capsys, store, "--json", "--extract", out))["accepted_changes"]
    assert (change["computed_before"], change["computed_after"]) == ("1", "0,2")
    assert (out / "version-1/provenance_gain.py").read_text() == "GAIN = 2\n"
    (project / "rain.csv").rename(out / "rain.csv")
    assert simulate(out / "s.yaml").x[:, -1].values.tolist() == [62, 122, 182]


def test_files_that_the_model_opens_are_inputs(project, capsys):
    gain = "import pathlib\nGAIN = int(pathlib.Path(__file__).with_name('gain.txt').read_text())"
    write(project, provenance_gain_py=gain, gain_txt="2")
    run(Study.from_file(project / "s.yaml"), project / "s.zarr")
    assert f"the file gain.txt, {project / 'gain.txt'}" in shown(capsys, project / "s.zarr")


def test_secrets_in_a_study_or_in_code_are_not_stored(project):
    write(project, provenance_gain_py="GAIN = 2\nURL = 'redis://:hunter2@localhost'\n")
    write(project, s_yaml=STUDY + "cluster: {address: 'tcp://me:hunter2@localhost:1'}\n")
    run(Study.from_file(project / "s.yaml"), project / "s.zarr")
    stored = b"".join(contents(project / "s.zarr").values())
    assert b"hunter2" not in stored
    assert b"tcp://me:***@localhost:1" in stored


@pytest.mark.parametrize(
    "name", ["../x.py", "{tmp}/x.py", "a/../../x.py", "..\\x.py", "link/x.py", ""]
)
def test_an_extracted_name_never_leads_out_of_the_folder(project, tmp_path, name):
    run(Study.from_file(project / "s.yaml"), project / "s.zarr")
    catalog, out = read_catalog(locate(project / "s.zarr")), tmp_path / "out"
    catalog.versions[0].files[name.format(tmp=tmp_path)] = "text"
    out.mkdir()
    (out / "link").symlink_to(tmp_path)
    with pytest.raises(InputError, match="outside"):
        extract(catalog, out)
    assert not (tmp_path / "x.py").exists()
    assert [each.name for each in out.iterdir()] == ["link"]


def test_extracting_writes_over_nothing(project, capsys):
    run(Study.from_file(project / "s.yaml"), project / "s.zarr")
    write(project, m_py="edited")
    assert main(["provenance", str(project / "s.zarr"), "--extract", str(project)]) == 2
    assert (project / "m.py").read_text() == "edited"
