"""The promises, with the store or its archive in a bucket."""

import json
import logging
import pickle
import threading

import pytest
import xarray as xr

from prefect_ensemble import InputError, open_results, simulate
from prefect_ensemble.analysis.export.request import Export
from prefect_ensemble.cli import main
from prefect_ensemble.engine.planning.comparison import check_store
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.running.batch import execute
from prefect_ensemble.store import lease
from prefect_ensemble.store.catalog import find_catalog
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.verify import find_faults
from prefect_ensemble.store.volumes.volume import OwnershipLostError, StorageError
from tests.conftest import wait_until
from tests.engine.faults import Crash, dying
from tests.support import CHANNEL, assert_same_members, calls, results, run, walk


def study(stop=4, drift=(0, 1), **keys):
    checkpoint = {"every_steps": 3} | keys.pop("checkpoint", {})
    return walk(stop, drift, outputs=["position"], checkpoint=checkpoint, **keys)


def everything(place):
    return {key: place.volume.get(key) for key in place.volume.sizes("")}


def test_a_store_grows_and_repeats_nothing(url):
    simulate(walk(4, [0, 1]), url)
    calls.clear()
    grown = simulate(walk(6, [0, 1]), url)
    assert calls["steps"] == 2 * 2
    assert_same_members(grown.load(), simulate(walk(6, [0, 1])))
    xr.testing.assert_identical(pickle.loads(pickle.dumps(open_results(url))).load(), grown)


@pytest.mark.parametrize("share", [0.05, 0.3, 0.55, 0.7, 0.8, 0.9, 0.97])
@pytest.mark.slow
def test_a_crash_is_finished_by_a_rerun(url, tmp_path, share):
    unbroken = dying(locate(tmp_path / "store.zarr"))
    run(study(), unbroken)
    place = locate(url)
    doomed = dying(place, int(share * unbroken.volume.operations))
    with pytest.raises(Crash):
        run(study(), doomed)
    doomed.volume.bury(place.lock)
    if catalog := find_catalog(place):
        assert not find_faults(place, catalog).by_block
    run(study(), url)
    assert_same_members(results(url), results(unbroken))


def test_a_writer_that_wakes_after_its_lease_ended_changes_nothing(url, monkeypatch):
    place, after_takeover = locate(url), {}
    copy = place.volume.bucket.copy

    def paused_copy(source, key):
        if "/status/c" in key:
            monkeypatch.setattr(lease, "LEASE_SECONDS", 0.9)
            wait_until(lambda: lease.current_owner(place) is None)
            monkeypatch.setattr(lease, "LEASE_SECONDS", 60)
            place.volume.revoke(first.writer.grant)
            run(study(seed=1), url, overwrite=True)
            after_takeover.update(everything(place))
        return copy(source, key)

    with Run(Setup(study(), place)) as first:
        place.volume.bucket.copy = paused_copy
        with pytest.raises(OwnershipLostError):
            execute(first.backlog.next_batch(1), first.plan, CHANNEL)
    assert everything(place) == after_takeover
    assert_same_members(results(url), simulate(study(seed=1)))


def test_a_run_outlasts_a_restart_of_the_server(url, minio, caplog):
    place = locate(url)
    copy = place.volume.bucket.copy

    def restart_once_missed():
        try:
            wait_until(lambda: "Trying again" in caplog.text)
        finally:
            minio.start()

    restart = threading.Thread(target=restart_once_missed)

    def copy_into_an_outage(source, key):
        if ".checkpoints/" in key and not restart.ident:
            minio.kill()
            restart.start()
        return copy(source, key)

    place.volume.bucket.copy = copy_into_an_outage
    with caplog.at_level(logging.WARNING):
        assert run(study(), place).computed == 2
    restart.join()
    assert_same_members(results(url), simulate(study()))


def test_an_outage_beyond_the_deadline_is_an_error(url, minio, monkeypatch):
    simulate(study(), url)
    monkeypatch.setenv("PREFECT_ENSEMBLE_S3_DEADLINE", "0.2")
    known, lazy = locate(url), open_results(url)
    assert known.get("zarr.json")
    minio.kill()
    try:
        with pytest.raises(StorageError, match=r"read s3://.*does not answer") as caught:
            known.get("zarr.json")
        assert not isinstance(caught.value, InputError)
        with pytest.raises(StorageError, match="does not answer"):
            lazy.load()
        with pytest.raises(InputError, match=r"does not answer\. Check the endpoint"):
            open_results(url)
    finally:
        minio.start()
    assert known.get("zarr.json")


def test_a_local_store_continues_from_an_archive_at_a_url(url, folder, tmp_path):
    store, archived = tmp_path / "store.zarr", {"archive": f"{folder}/archive"}
    run(study(checkpoint=archived), store)
    assert not list(tmp_path.rglob("*.ckpt"))
    assert any(key.endswith("step-4.ckpt") for key in everything(locate(url)))
    calls.clear()
    run(study(6, checkpoint=archived), store)
    assert calls["steps"] == 2 * 2
    assert_same_members(results(store), simulate(study(6)))


def test_an_archive_in_no_bucket_is_refused_before_any_work(url, tmp_path):
    misspelt = study(checkpoint={"archive": "s3://misspelt/archive"})
    with pytest.raises(InputError, match="no such bucket"):
        check_store(Setup(misspelt, locate(tmp_path / "store.zarr")), wait=False)
    assert not list(tmp_path.iterdir())


def test_a_store_in_a_bucket_is_exported(url, tmp_path):
    stored = simulate(study(), url)
    Export(url, tmp_path / "out.zarr").write()
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "out.zarr"), stored)


def test_other_data_is_never_overwritten(url):
    place = locate(url)
    place.volume.bucket.put(f"{place.name}/thesis.tex", b"years of work")
    with pytest.raises(InputError, match="is not a Zarr store"):
        simulate(study(), url, overwrite=True)


def test_status_checkpoints_and_verify(url, capsys):
    def command(*words, code=0):
        assert main([*words, url, "--json"]) == code
        return json.loads(capsys.readouterr().out)

    run(study(checkpoint={"keep_last": 5}), url)
    assert command("status").items() >= {"store": url, "members": 2, "done": 2}.items()
    assert command("checkpoints", "--prune")["removed"] > 0
    assert {each["step"] for each in command("checkpoints")["checkpoints"]} == {4}
    assert command("verify")["faults"] == []

    place = locate(url)
    place.volume.bucket.put(f"{place.name}/position/c/0/0", b"rot")
    assert command("verify", code=1)["faults"] == ["position/c/0/0 is damaged"]
    command("verify", "--repair")
    run(study(), url)
    assert_same_members(results(url), simulate(study()))
