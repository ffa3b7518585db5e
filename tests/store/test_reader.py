"""Every way of reading a store follows the one rule of where a member has results."""

import numpy as np
import pytest

from prefect_ensemble import Study, open_results, simulate
from prefect_ensemble.store.arrays import DamagedChunkError
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.reader import OutputReader, read_member_progress
from tests.integration.models import Shapes


@pytest.fixture
def store(tmp_path):
    study = Study(
        model=Shapes,
        clock={"start": 0, "stop": 6, "step": 1},
        sweep={"slope": [1, 4, 2], "last": [2, 9]},
        encoding={"height": {"chunks": {"member": 4, "time": 3}}},
    )
    simulate(study, tmp_path / "store.zarr")
    return tmp_path / "store.zarr"


@pytest.mark.parametrize("name", ["height", "field", "ragged"])
def test_scattered_picks_equal_what_zarr_reads(store, name):
    place, members, snapshots = locate(store), np.array([0, 1, 3, 4]), np.array([1, 2, 3, 5, 6])
    catalog = read_catalog(place)
    output = OutputReader(place, catalog, name)
    values = output.floats(read_member_progress(place, catalog, members), snapshots)
    np.testing.assert_array_equal(values, open_results(store)[name][members, snapshots])
    assert np.isnan(values[0, 2:]).all() and not np.isnan(values[1].reshape(5, -1)[:, 0]).any()


def test_a_lost_chunk_is_a_fault_only_if_it_holds_results(store):
    place = locate(store)
    catalog = read_catalog(place)
    output, reach = OutputReader(place, catalog, "height"), read_member_progress(place, catalog)
    (store / output.array.key([0, 1])).unlink()
    np.testing.assert_array_equal(output.floats(reach[:1]), [[0, 1, 2, *[np.nan] * 4]])
    with pytest.raises(DamagedChunkError, match="verify --repair"):
        output.floats(reach[:2])
