import numpy as np
import xarray as xr

from prefect_ensemble._compat.scipy import write_netcdf3_header


def test_values_written_into_the_room_are_read_by_the_netcdf_library(tmp_path):
    path, values = tmp_path / "out.nc", {"débit": [1.5, 2.5, 3.5], "rain": [4.0, 5.0, 6.0]}
    variables = [(name, np.dtype("f8"), ("día",), {"shape": "m³"}) for name in values]
    starts = write_netcdf3_header(path, 2, {"día": 3}, variables, {"mode": "été"})
    with path.open("r+b") as file:
        for name, start in starts.items():
            file.seek(start)
            file.write(np.array(values[name], ">f8").tobytes())
    expected = {name: ("día", each, {"shape": "m³"}) for name, each in values.items()}
    found = xr.load_dataset(path, engine="netcdf4")
    xr.testing.assert_identical(found, xr.Dataset(expected, attrs={"mode": "été"}))
