"""An export holds all that an earlier release's export of the same store held."""

import json
from pathlib import Path

import pandas as pd
import pyarrow.parquet
import pytest
import xarray as xr

from tests.formats.golden import EXPORTS, export, unpack

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("golden")
    for name in EXPORTS:
        unpack(HERE / f"v1/{name}.tar.gz", folder / name)
        unpack(HERE / f"v1/{name}-exports.tar.gz", folder / f"{name}-exports")
    return folder


def described(path):
    """As nested dictionaries, with the types and values as they are stored."""
    if path.suffix == ".csv":
        columns = pd.read_csv(path, dtype=str, keep_default_na=False).to_dict("list")
        return {"order": dict(enumerate(columns)), "columns": columns}
    if path.suffix == ".parquet":
        table = pyarrow.parquet.read_table(path)
        attributes = {k.decode(): v.decode() for k, v in table.schema.metadata.items()}
        attributes.pop("pandas", None)  # which names the versions of libraries
        fields = {f.name: {"type": str(f.type), "attrs": f.metadata} for f in table.schema}
        found = {"attrs": attributes, "fields": fields, "columns": table.to_pydict()}
    else:
        with xr.open_dataset(path, decode_cf=False) as dataset:
            found = dataset.to_dict()
            found["types"] = {name: str(each.dtype) for name, each in dataset.variables.items()}
    if "provenance" in found["attrs"]:
        found["attrs"]["provenance"] = json.loads(found["attrs"]["provenance"])
    return found


def assert_holds(found, expected, where=()):
    if isinstance(expected, dict):
        for key, each in expected.items():
            assert key in found, where
            assert_holds(found[key], each, (*where, key))
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        assert_holds(dict(enumerate(found)), dict(enumerate(expected)), where)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-12, abs=0, nan_ok=True), where
    else:
        assert found == expected, where


@pytest.mark.parametrize(("archive", "name"), [(a, n) for a in EXPORTS for n in EXPORTS[a]])
def test_nothing_is_lost(unpacked, archive, name, tmp_path):
    today = export(unpacked / archive, name, EXPORTS[archive][name], tmp_path)
    assert_holds(described(today), described(unpacked / f"{archive}-exports" / name))
