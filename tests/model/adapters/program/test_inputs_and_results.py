"""What goes into a member's folder, and the functions that write and read its files."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from prefect_ensemble import ExternalProgram, InputError, Study, param, simulate
from prefect_ensemble.cli import main
from prefect_ensemble.errors import EnsembleError
from prefect_ensemble.model.adapters.program.result_files import ResultFormat, read_results
from tests.model.adapters.program.conftest import script


def copier(source="in.bin", **options):
    options = {"results": {"out.bin": np.fromfile}, "outputs": ["level"]} | options
    return ExternalProgram(["cp", source, "out.bin"], folder=Path.cwd(), **options)


def results_of(**files):
    forms = {name: ResultFormat.of(options) for name, options in files.items()}
    return {name: each.value for name, each in read_results(Path.cwd(), forms).items()}


def test_a_field_goes_in_through_prepare_and_comes_out_through_a_reader():
    def write(folder, values):
        assert values.keys() == {"field", "gain"}
        values["field"] *= values["gain"] * values["member_cores"]
        values["field"].tofile(folder / "in.bin")

    def read(path):
        return xr.DataArray(np.fromfile(path).reshape(2, 3), {"y": [5, 6]}, ["y", "x"], name="head")

    field = np.arange(6.0).reshape(2, 3) / 7
    parameters = {"field": param(field, dims=("y", "x")), "gain": 1.0}
    model = copier(prepare=write, parameters=parameters, results={"out.bin": read}, outputs=None)
    results = simulate(Study(model=model, sweep={"gain": [2, 4]}))
    np.testing.assert_array_equal(results["head"], [2 * field, 4 * field])
    assert results["head"].dims == ("member", "y", "x")


def test_a_reader_fails_its_member_and_the_error_shows_its_line():
    def converged(path):
        if (residual := float(path.read_text())) > 1:
            raise RuntimeError("no convergence")
        return residual

    Path("in.bin").write_text("{{ residual }}")
    model = copier(templates=["in.bin"], results={"out.bin": converged})
    with pytest.warns(RuntimeWarning):
        results = simulate(Study(model=model, sweep={"residual": [0.5, 2]}, retries=0))
    np.testing.assert_array_equal(results.level, [0.5, np.nan])
    assert 'raise RuntimeError("no convergence")' in results.error.values[1]


def test_readers_and_tables_give_one_set_of_outputs():
    Path("flow").write_text("t,q\n1,2\n3,4\n")
    np.array([1.5]).tofile("depth")
    found = results_of(flow="t", depth=np.fromfile)
    assert {name: each.tolist() for name, each in found.items()} == {
        "t": [1, 3],
        "q": [2, 4],
        "depth": [1.5],
    }
    assert results_of(flow="t", depth=lambda path: None).keys() == {"t", "q"}
    with pytest.raises(ValueError, match="flow and depth use one name for two things: 'q'"):
        results_of(flow="t", depth=lambda path: {"q": 0})


@pytest.mark.parametrize(
    ("content", "reader"),
    [
        (b"h\n2\n1.0E+30\n", None),
        (b"h\n1e30\n", None),
        (b'{"h": [2, 1e30]}', None),
        (
            np.float32([2, 1e30]).tobytes(),
            lambda path: {"h": np.fromfile(path, "f4").astype(float)},
        ),
    ],
)
def test_1e30_is_no_result_until_the_user_says_what_it_is(content, reader):
    Path("out").write_bytes(content)
    with pytest.raises(ValueError, match=r"'h' holds 1e\+30, which often marks a missing value"):
        results_of(out={"reader": reader})
    assert np.isnan(results_of(out={"reader": reader, "missing": [1e30]})["h"].flat[-1])
    assert results_of(out={"reader": reader, "missing": []})["h"].flat[-1] == pytest.approx(1e30)


def test_a_large_number_among_its_like_is_a_result():
    Path("out").write_text('{"mass": [2e30, 1e30], "viscosity": 1e20}')
    assert results_of(out=None)["mass"].tolist() == [2e30, 1e30]


def test_a_deck_arrives_with_its_linked_and_empty_folders():
    Path("deck/results").mkdir(parents=True)
    Path("tables").mkdir()
    np.array([7.0]).tofile("tables/rate.bin")
    Path("deck/common").symlink_to("../tables")
    model = ExternalProgram(
        ["cp", "common/rate.bin", "results/out.bin"],
        files={".": "deck"},
        results={"results/out.bin": np.fromfile},
        outputs=["rate"],
        folder=Path.cwd(),
    )
    assert simulate(Study(model=model)).rate.item() == 7
    Path("tables/back").symlink_to("../deck")
    with pytest.raises(InputError, match="back is a link to a folder that it lies in"):
        simulate(Study(model=model))


def test_links_are_not_copied_but_are_watched():
    Path("climate").mkdir()
    np.array([3.0]).tofile("climate/rain.bin")

    def is_linked(folder, values):
        assert (folder / "climate").readlink() == Path("climate").absolute()

    study = Study(model=copier("climate/rain.bin", links=["climate"], prepare=is_linked))
    assert simulate(study, "a.zarr").level.values.item() == 3
    np.array([4.0]).tofile("climate/rain.bin")
    with pytest.raises(InputError, match="- the file climate"):
        simulate(study, "a.zarr")


def test_a_program_that_writes_through_a_link_fails():
    Path("shared.txt").write_text("1")
    script("solver", "echo 2 >> shared.txt; echo 1 > out.json")
    model = ExternalProgram(
        ["./solver"], links=["shared.txt"], results=["out.json"], outputs=["out"], folder=Path.cwd()
    )
    with pytest.raises(EnsembleError, match=r"shared\.txt was changed after the run began"):
        simulate(Study(model=model, retries=0))


def test_an_edit_to_a_reader_is_a_change():
    Path("in.bin").write_text("3")
    Path("study.yaml").write_text("model: model.py:model")
    Path("model.py").write_text(
        "from prefect_ensemble import ExternalProgram\nfrom readers import read\n"
        "model = ExternalProgram(['cp', 'in.bin', 'out'], files=['in.bin'], results={'out': read}, "
        "outputs=['level'])"
    )
    Path("readers.py").write_text("def read(path): return float(path.read_text())")
    assert simulate("study.yaml", "a.zarr").level.values.item() == 3
    Path("readers.py").write_text("def read(path): return 2 * float(path.read_text())")
    with pytest.raises(InputError, match=r"- the code in readers\.py"):
        simulate("study.yaml", "a.zarr")


def test_an_extracted_study_has_its_templates_and_runs_again(capsys):
    Path("deck").mkdir()
    Path("deck/in.json.j2").write_text(json.dumps({"area": "X"}).replace('"X"', "{{ side ** 2 }}"))
    Path("study.yaml").write_text("model: model.py:model\nsweep: {side: [3]}")
    Path("model.py").write_text(
        "from prefect_ensemble import ExternalProgram\n"
        "model = ExternalProgram(['cp', 'in.json', 'out.json'], templates=['deck/in.json.j2'], "
        "results=['out.json'], outputs=['area'])"
    )
    simulate("study.yaml", "a.zarr")
    assert main(["provenance", "a.zarr", "--extract", "copy"]) == 0
    assert "add what the store does not hold: cp." in capsys.readouterr().out
    assert simulate("copy/study.yaml").area.item() == 9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prepare": lambda folder: None}, r"def prepare\(folder, values\)"),
        ({"prepare": "write.py"}, "must be a function"),
        ({"links": ["absent"]}, "Cannot read"),
        ({"links": {"data": "."}, "results": ["data/out"]}, "would write 'data/out' into"),
        ({"results": {"out": {"reader": len, "skip": 1}}}, "'skip' has no effect beside a reader"),
        ({"restart": True}, "List patterns"),
        ({"restart": ["../*.rst"]}, "outside the member's folder"),
        ({"stepped": True}, "List the files that hold its state"),
        ({"parameters": {"member_cores": 2}}, "supplied by the run"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        simulate(Study(model=copier(**options)))
