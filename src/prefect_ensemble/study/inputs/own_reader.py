"""Files that the user's own function reads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pandas as pd
import xarray as xr

from prefect_ensemble.errors import InputError
from prefect_ensemble.model.failures import user_traceback
from prefect_ensemble.model.netcdf_lock import NETCDF_LOCK
from prefect_ensemble.model.user_functions import (
    Reader,
    call_reader,
    function_name,
    imported_function,
)
from prefect_ensemble.study.inputs.advice import OWN_READER
from prefect_ensemble.study.inputs.spec import InputSpec

MAX_READ_BYTES = 2 * 2**30

Returned = pd.DataFrame | xr.Dataset | xr.DataArray


@contextmanager
def offering_a_reader(spec: InputSpec) -> Iterator[None]:
    """Add to a refusal of a file's format or layout that the user may write a reader."""
    try:
        yield
    except InputError as error:
        if spec.file is not None and spec.reader is None:
            error._remedy += (
                f"\nTo read the file in a way of your own, add {OWN_READER}. That function takes "
                "the path, and returns a pandas DataFrame or an xarray object.",
            )
        raise


@contextmanager
def read_files(
    reader: str | Reader, paths: Sequence[Path], folder: Path
) -> Iterator[list[Returned]]:
    """Call the reader for each file. What it leaves open is closed after the block."""
    is_named = isinstance(reader, str)
    loading = imported_function(str(reader), folder) if is_named else nullcontext((reader, None))
    with loading as (function, _), NETCDF_LOCK:
        assert callable(function)
        results: list[Returned] = []
        try:
            for path in paths:
                results.append(_checked(call_reader(function, path), function))
            yield results
        finally:
            for each in results:
                if not isinstance(each, pd.DataFrame):
                    each.close()


def loaded(array: xr.DataArray) -> xr.DataArray:
    """Hold the values in memory, so that nothing later depends on the reader or its files."""
    if array.nbytes > MAX_READ_BYTES:
        raise InputError(
            f"the reader's values take {array.nbytes / 2**30:,.1f} GiB, and the limit is "
            f"{MAX_READ_BYTES // 2**30} GiB. Cut them down with select, or save them as NetCDF or "
            "Zarr, which are read in pieces."
        )
    try:
        array = array.compute()
    except Exception as error:
        raise InputError(
            f"the values that the reader returned cannot be loaded: {user_traceback(error)}"
        ) from None
    array.set_close(None)
    return array


def _checked(returned: object, reader: Reader) -> Returned:
    if isinstance(returned, pd.Series):
        return returned.to_frame("value" if returned.name is None else returned.name)
    if isinstance(returned, Returned):
        return returned
    raise InputError(
        f"the reader {function_name(reader)} returned a {type(returned).__name__}. Make it return "
        "a pandas DataFrame or an xarray object."
        + " If that is the first of several things, take it with [0]."
        * isinstance(returned, tuple)
    )
