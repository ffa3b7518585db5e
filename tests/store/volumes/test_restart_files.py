"""A program's large restart files, with the store in a bucket."""

from pathlib import Path

from prefect_ensemble import ExternalProgram, Study, simulate
from prefect_ensemble.model.adapters.program.restart import PART_BYTES
from prefect_ensemble.store.place import locate
from tests.model.adapters.program.conftest import script


def test_they_go_up_in_parts_and_come_back_for_a_later_stop(url, tmp_path):
    grow = f"head -c {PART_BYTES // 2 + 1} /dev/zero >> state.rst; wc -c < state.rst > size.json"
    model = ExternalProgram(
        [script(tmp_path / "solver", f"{grow}; echo >> {tmp_path}/starts")],
        results=["size.json"],
        outputs=["size"],
        restart=["state.rst"],
        stepped=True,
    )
    study = Study(model=model, clock={"stop": 3, "step": 1}, watch={"repeat_within": 0})
    simulate(study, url)
    Path(tmp_path, "starts").unlink()
    results = simulate(study.replace(clock={"stop": 4, "step": 1}), url)
    assert results["size"].values[0, -1] == 2 * PART_BYTES + 4
    assert Path(tmp_path, "starts").read_text() == "\n"
    place = locate(url)
    parts = [size for key, size in place.volume.sizes(place.checkpoints).items() if "bundle" in key]
    assert [size // PART_BYTES for size in parts] == [1, 1]
