"""A secret reaches the model, and nothing that is stored or printed."""

import os

import pytest

from prefect_ensemble import InputError, Process, Study, export_results, param, state
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.run import Run
from prefect_ensemble.redaction.values import redacted_message
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.checkpoints import CheckpointIndex
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import locate
from tests.support import clock, contents, results, run

WORD = "open" + "sesame"  # in two parts, since a store records this file
KEY, URL = f"{WORD}-1", f"https://me:{WORD}-2@localhost/flow"


class Fetch(Process):
    site: int = param(0)
    api_key: str = param("")
    url: str = param("")
    size: int = state()

    def initialize(self, ctx):
        self.size = len(self.api_key)

    def step(self, ctx):
        if self.site == 2:
            raise OSError(f"{self.url} refuses {self.api_key} and {os.environ['GAUGE_TOKEN']}")


def fetch(sites=(0, 1), **parameters):
    parameters = {"api_key": KEY, "url": URL} | parameters
    return Study(model=Fetch, clock=clock(2), parameters=parameters, sweep={"site": list(sites)})


def test_the_store_its_checkpoints_and_an_export_hold_none(tmp_path, monkeypatch):
    monkeypatch.setenv("GAUGE_TOKEN", f"{WORD}-3")
    place = locate(tmp_path / "s.zarr")
    run(fetch([0, 1, 2]), place)
    found = results(place)
    assert found["size"].values[0, -1] == len(KEY)
    assert (found.api_key.item(), found.url.item()) == ("***", "https://me:***@localhost/flow")
    assert found.error.values[2].startswith(
        "OSError: https://me:***@localhost/flow refuses *** and"
    )
    assert WORD not in found.error.values[2]
    export_results(place.location, tmp_path / "s.nc", format="NETCDF3")
    (saved, *_) = CheckpointIndex(place, read_catalog(place)).latest(0).groups
    assert WORD.encode() not in b"".join([*contents(tmp_path).values(), saved.state])


def test_another_secret_is_a_change_that_is_told_without_either(tmp_path):
    run(fetch(), tmp_path / "s.zarr")
    assert run(fetch([0, 1, 3]), tmp_path / "s.zarr").cached == 2
    with pytest.raises(InputError, match="the parameter api_key\n"):
        run(fetch(api_key="short"), tmp_path / "s.zarr")
    run(fetch(api_key=f"{WORD}-4"), tmp_path / "s.zarr", accept_change=True)
    assert WORD.encode() not in b"".join(contents(tmp_path).values())


def test_what_an_earlier_release_stored_in_the_clear_is_not_exported_and_is_mended(tmp_path):
    place = locate(tmp_path / "s.zarr")
    run(fetch(), place)
    catalog = read_catalog(place)
    with Lease(place) as writer:
        catalog.arrays["api_key"].write(writer, results(place).api_key.copy(data=KEY).values)
        catalog.but(scalars=catalog.scalars | {"api_key": KEY}).publish(writer)
    assert results(place).api_key.item() == KEY
    assert WORD.encode() not in export_results(place.location, tmp_path / "s.nc").read_bytes()
    assert run(fetch(), place).cached == 2
    assert WORD.encode() not in b"".join(contents(tmp_path).values())


@pytest.mark.parametrize("sweep", [{"api_key": ["a", "b"]}, {"url": ["https://localhost", URL]}])
def test_a_varied_secret_is_refused(tmp_path, sweep):
    with pytest.raises(InputError, match=f"'{next(iter(sweep))}' varies .* looks like a secret"):
        run(Study(model=Fetch, clock=clock(2), sweep=sweep), tmp_path / "s.zarr")
    assert not (tmp_path / "s.zarr").exists()


def test_a_refusal_does_not_repeat_one(tmp_path):
    with pytest.raises(InputError, match=r"me:\*\*\*@") as refusal:
        run(Study(model="sir", clock=clock(2), parameters={"beta": URL}), tmp_path / "s.zarr")
    assert WORD not in str(refusal.value)


def test_only_whoever_may_write_the_store_reads_the_plan(tmp_path):
    with Run(Setup(fetch(), locate(tmp_path / "s.zarr"))) as running:
        running.share_plan()
        (plan,) = (path for path, data in contents(tmp_path).items() if KEY.encode() in data)
        assert plan.stat().st_mode & 0o044 == (plan.parent.stat().st_mode & 0o022) << 1


def test_a_short_value_or_a_path_is_not_looked_for(monkeypatch):
    monkeypatch.setenv("A_TOKEN", "step")
    monkeypatch.setenv("B_CREDENTIALS", "/keys/lab.json")
    assert redacted_message("step 3: no /keys/lab.json") == "step 3: no /keys/lab.json"
