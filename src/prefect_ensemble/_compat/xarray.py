"""xarray's guide to writing a back end uses `xarray.core.indexing`, which is not public."""

from abc import ABC, abstractmethod
from typing import Any

from xarray.backends import BackendArray
from xarray.core import indexing


class LazyArray(BackendArray, ABC):
    """Values of which xarray reads only what is selected."""

    shape: tuple[int, ...]
    dtype: Any

    @abstractmethod
    def _read(self, key: tuple[Any, ...]) -> Any:
        """Read some values.

        Each part of `key` is an integer, a slice or an array, and selects along one axis.
        """

    def as_data(self) -> Any:
        """Wrap this array so that `xarray.Variable` takes it without reading it."""
        return indexing.LazilyIndexedArray(self)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER, self._read
        )
