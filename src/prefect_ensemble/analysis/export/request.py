"""Writing a store's results as NetCDF, Zarr, CSV or Parquet."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from prefect_ensemble.analysis.export.source import ExportSource
from prefect_ensemble.analysis.export.staging import check_destination, staged
from prefect_ensemble.analysis.export.variables import choose_variables
from prefect_ensemble.analysis.export.workers import Workers
from prefect_ensemble.analysis.selection import choose_members
from prefect_ensemble.analysis.spread import Levels, Spread
from prefect_ensemble.errors import EnsembleError, InputError, suggest
from prefect_ensemble.runtime.executors.executor import Executor
from prefect_ensemble.runtime.executors.inline import InlineExecutor
from prefect_ensemble.runtime.parts import PartLostError
from prefect_ensemble.store.catalog import read_catalog
from prefect_ensemble.store.letter_case import refuse_case_clash
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.status import is_whole

if TYPE_CHECKING:
    from distributed import Client

FORMATS = (
    *("NETCDF4", "NETCDF4_CLASSIC", "NETCDF3_64BIT", "NETCDF3_CLASSIC"),
    *("ZARR3", "ZARR2", "CSV", "PARQUET"),
)
_ALIASES = {"NETCDF": "NETCDF4", "NETCDF3": "NETCDF3_64BIT", "ZARR": "ZARR3"}
_BY_SUFFIX = {
    ".nc": "NETCDF4",
    ".nc4": "NETCDF4",
    ".zarr": "ZARR3",
    ".csv": "CSV",
    ".parquet": "PARQUET",
}


class _Writer(Protocol):
    def write(self, path: Path, workers: Workers) -> None: ...


class Export:
    """A checked request, with the options of `export_results`. Only `write` writes anything."""

    def __init__(
        self,
        store: str | os.PathLike[str],
        out: str | os.PathLike[str],
        *,
        variables: str | Iterable[str] | None = None,
        members: str | Iterable[int] | None = None,
        where: Mapping[str, Any] | None = None,
        quantiles: Levels = None,
        exceeds: Levels = None,
        by: str | None = None,
        with_error: bool = False,
        format: str | None = None,
        engine: str | None = None,
        chunks: Mapping[str, int] | None = None,
        consolidated: bool = True,
        mask: bool = True,
        with_source: bool = False,
        overwrite: bool = False,
    ) -> None:
        if "://" in os.fspath(out):
            raise InputError("An export is written to a path, not a URL. Upload it afterwards.")
        self.out, self._overwrite = Path(out).expanduser().resolve(), overwrite
        self.format = _format_of(Path(out), format, engine)
        if engine and not self.format.startswith("NETCDF"):
            raise InputError(f"engine is for NetCDF, not {self.format}. Leave it out.")
        if (chunks or not consolidated) and not self._is_zarr:
            raise InputError(f"chunks and consolidated are for Zarr, not {self.format}.")
        self._place = locate(store)
        self._catalog = read_catalog(self._place)
        check_destination(self.out, self._is_zarr, overwrite)
        variables = [variables] if isinstance(variables, str) else variables
        names = None if variables is None else list(variables)
        self._writer: _Writer
        self.nbytes = 0
        """Roughly how much there is for workers to read, uncompressed."""
        if quantiles is not None or exceeds is not None:
            from prefect_ensemble.analysis.export.spread import SpreadWriter

            if chunks or not mask:
                raise InputError("chunks and mask are for members, not for their statistics.")
            spread = Spread(
                self._place,
                names or (),
                quantiles=quantiles,
                exceeds=exceeds,
                by=by,
                with_error=with_error,
                members=members,
                where=where,
            )
            self._writer = SpreadWriter(spread, self.format, engine, consolidated, with_source)
            self.members, self.finished = spread.members, spread.finished
            return
        if by:
            raise InputError("by groups the members for quantiles or exceeds. Give one of those.")
        if with_error:
            raise InputError("with_error is for quantiles or exceeds.", remedy="Give one of those.")
        chosen = choose_members(self._place, self._catalog, members, where or {})
        source = choose_variables(self._place, self._catalog, chosen, names, mask, with_source)
        self._writer = self._writer_of(source, names or [], engine, chunks or {}, consolidated)
        self.members, self.finished = len(chosen), int(is_whole(chosen.status).sum())
        self.nbytes = sum(math.prod(each.shape) * each.item_bytes for each in source.fields)

    def write(
        self, executor: Executor | None = None, progress: Callable[[float], object] = bool
    ) -> Path:
        """Write the export, by default in this process.

        `progress` is told the share that is done.
        """
        executor = executor or InlineExecutor()
        try:
            with staged(self.out) as draft, Workers(executor, progress) as workers:
                self._writer.write(draft, workers)
                self._check_store_is_the_same()
                check_destination(self.out, self._is_zarr, self._overwrite)
        except PartLostError:
            raise EnsembleError(
                "A worker died during the export, so nothing was written. Export again."
            ) from None
        except (OSError, RuntimeError) as error:  # netCDF4 reports a full disk as the second
            raise EnsembleError(
                f"Could not write {self.out}: {getattr(error, 'strerror', None) or error}. "
                "Check that its disk has room, and export again."
            ) from None
        return self.out

    @property
    def _is_zarr(self) -> bool:
        return self.format.startswith("ZARR")

    def _writer_of(
        self,
        source: ExportSource,
        names: list[str],
        engine: str | None,
        chunks: Mapping[str, int],
        consolidated: bool,
    ) -> _Writer:
        if self._is_zarr:
            from prefect_ensemble.analysis.export.zarr import ZarrWriter

            refuse_case_clash(locate(self.out), [field.name for field in source.fields])
            return ZarrWriter(source, 2 if self.format == "ZARR2" else 3, chunks, consolidated)
        if self.format.startswith("NETCDF"):
            from prefect_ensemble.analysis.export.netcdf.writer import NetcdfWriter

            return NetcdfWriter(source, self.format, engine)
        from prefect_ensemble.analysis.export.tables import TableWriter

        return TableWriter(source, self.format == "PARQUET", names)

    def _check_store_is_the_same(self) -> None:
        """Members may finish or be added meanwhile. After other changes, pieces may not match."""
        before, now = self._catalog, read_catalog(self._place)
        if (before.id, before.block, before.clock_spec) != (now.id, now.block, now.clock_spec):
            raise EnsembleError(
                f"A run changed {self._place.location} during the export, so nothing was written. "
                "Export again."
            )


def export_results(
    store: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    client: "Client | None" = None,
    **options: Any,
) -> Path:
    """Write a store's results as NetCDF, Zarr, CSV or Parquet.

    The file appears whole or not at all. The store is read in pieces, so it may be larger than
    memory.

    Args:
        store: The store's path or URL.
        out: The file to make, or for Zarr the folder. Its ending chooses the format.
        client: A Dask client whose cluster does the work. By default your own process does.
        **options: Any of the keywords below.

    Keyword Args:
        variables: The names to write, with their coordinates. By default all are written.
        members: The members' numbers, or text such as "0-9,15". By default all are written.
        where: Keep the members with these values, as in `{"beta": [0.2, 0.3], "status": "done"}`.
        quantiles: Write these quantiles over the members, in place of the members.
        exceeds: Write the share of the members above each of these values, in place of them.
        by: The parameter for each of whose values `quantiles` and `exceeds` are worked out.
        with_error: Add the observations' error to the members before those are worked out.
        format: NETCDF4, NETCDF4_CLASSIC, NETCDF3_64BIT, NETCDF3_CLASSIC, ZARR3, ZARR2, CSV or
            PARQUET, where the ending of `out` does not say it.
        engine: The library that writes NetCDF: netcdf4, h5netcdf or scipy.
        chunks: The lengths of Zarr's chunks by dimension, where -1 is the whole dimension. By
            default they are the store's.
        consolidated: Whether Zarr's metadata is gathered in one file, as it is by default.
        mask: Whether to leave a gap wherever there is no result, as is done by default.
        with_source: Put the text of the study and the model in the provenance, and not only its
            digests. Read it for passwords first.
        overwrite: Replace `out` if it exists.

    Returns:
        The full path of what was written.

    Example:
        >>> from prefect_ensemble import Study, export_results, simulate
        >>> study = Study(model="sir", clock={"stop": 9, "step": 1}, sweep={"beta": [0.2, 0.3]})
        >>> results = simulate(study, "sir.zarr")
        >>> table = export_results("sir.zarr", "sir.csv", variables="infected", where={"beta": 0.3})
        >>> table.read_text().splitlines()[:2]
        ['member,time,beta,replicate,status,infected', '1,0.0,0.3,0,1,1.0']
    """
    export = Export(store, out, **options)
    if client is None:
        return export.write()
    from prefect_ensemble.runtime.dask.connect import Connection
    from prefect_ensemble.runtime.executors.dask import DaskExecutor

    with DaskExecutor(lambda: Connection(client)) as executor:
        return export.write(executor)


def _format_of(out: Path, given: str | None, engine: str | None) -> str:
    if given is not None:
        name = _ALIASES.get(given.upper(), given.upper())
        if name not in FORMATS:
            raise InputError(f"format: there is no '{given}'. {suggest(given, FORMATS)}")
        return name
    if out.suffix.lower() not in _BY_SUFFIX:
        raise InputError(
            f"The name {out.name} does not tell the format. End it in {', '.join(_BY_SUFFIX)}, "
            "or give --format."
        )
    name = _BY_SUFFIX[out.suffix.lower()]
    return "NETCDF3_64BIT" if (name, engine) == ("NETCDF4", "scipy") else name
