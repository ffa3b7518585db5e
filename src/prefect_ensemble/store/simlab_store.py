"""Opening the Zarr 2 stores that xarray-simlab wrote."""

import json
import warnings
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

import zarr
from zarr.abc.store import Store
from zarr.storage import WrapperStore

from prefect_ensemble.errors import InputError
from prefect_ensemble.store.place import Place

if TYPE_CHECKING:
    import xarray as xr

_MAIN_CLOCK = "__xsimlab_master_clock__"
# These only turn bytes into numbers or text. Others, such as pickle, can run code.
_SAFE_CODECS = {
    *("blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd", "shuffle"),
    *("astype", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize"),
    *("adler32", "crc32", "crc32c", "fletcher32", "vlen-bytes", "vlen-utf8"),
}


class _Without(WrapperStore[Store]):
    """Hides some arrays, as Zarr refuses a whole group for one array that it cannot read."""

    hidden: frozenset[str] = frozenset()

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        async for name in super().list_dir(prefix):
            if prefix.strip("/") or name not in self.hidden:
                yield name


def open_simlab_store(place: Place, *, mask: bool, **options: Any) -> "xr.Dataset":
    """Open a store as xarray-simlab's runner would, but keep an integer 0 as a value."""
    import xarray as xr

    keys = [key.split("/") for key in place.volume.sizes(place.name)]
    arrays = {
        key[0]: _document(place, f"{key[0]}/.zarray") for key in keys if key[1:] == [".zarray"]
    }
    if not any(_MAIN_CLOCK in _document(place, f"{name}/.zattrs") for name in arrays):
        raise InputError(
            f"{place.location} is a Zarr 2 store, but not one that xarray-simlab wrote. "
            "Open it with xarray.open_zarr."
        )
    # The arrays' own metadata is what was checked, so the consolidated copy is not used.
    source = place.volume.zarr_store(place.name)
    store = _Without(zarr.open_group(source, mode="r", zarr_format=2, use_consolidated=False).store)
    store.hidden = frozenset(name for name, array in arrays.items() if not _is_safe(array))
    if store.hidden:
        warnings.warn(
            f"Left out {', '.join(sorted(store.hidden))}: reading Python objects could run code.",
            stacklevel=3,
        )
    masked = {name: mask and not _has_default_fill(array) for name, array in arrays.items()}
    options = {"mask_and_scale": masked, **options, "consolidated": False, "zarr_format": 2}
    dataset: xr.Dataset = xr.open_zarr(store, **options)
    for name in dataset.variables.keys() & arrays.keys():
        if _has_default_fill(arrays[str(name)]):
            dataset.variables[name].attrs.pop("_FillValue", None)
    return dataset


def _document(place: Place, key: str) -> dict[str, Any]:
    try:
        return dict(json.loads(place.get(key) or b"{}"))
    except (TypeError, json.JSONDecodeError):
        raise InputError(f"{place.location}/{key} is damaged. Restore it from a backup.") from None


def _is_safe(array: dict[str, Any]) -> bool:
    codecs = [array.get("compressor"), *(array.get("filters") or ())]
    return all(codec.get("id") in _SAFE_CODECS for codec in codecs if codec)


def _has_default_fill(array: dict[str, Any]) -> bool:
    """Whether the fill value is the 0 that xarray-simlab gave to all but floats."""
    return str(array.get("dtype"))[1:2] != "f" and array.get("fill_value") in (0, "0", "", "MA==")
