"""Exporting each run of a deployment to a folder or bucket of its owner's choice."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote

from prefect_ensemble.errors import InputError, import_extra, suggest
from prefect_ensemble.processes.scratch import scratch_folder
from prefect_ensemble.store.catalog import Catalog
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import locate

_FORMATS = ("csv", "parquet", "nc")


@dataclass(frozen=True)
class RunExport:
    """Where a deployment's runs are exported to, and how."""

    root: str
    format: str
    url: str | None
    """The address at which a browser finds `root`, if any."""

    @classmethod
    def checked(
        cls, to: str | os.PathLike[str] | None, format: str, url: str | None
    ) -> Self | None:
        """Check the options when a study is deployed, and not after its first run."""
        root, url = os.fspath(to or "").strip(), url and url.strip().rstrip("/")
        if not root and url:
            raise InputError("An export's URL needs a folder.", remedy="Give export_to as well.")
        if not root:
            return None
        if format not in _FORMATS:
            raise InputError(
                f"There is no export format '{format}'.", remedy=suggest(format, _FORMATS)
            )
        if format == "parquet":
            import_extra("pyarrow.parquet", "parquet", "Writing Parquet")
        if url and not url.startswith(("https://", "http://")):
            raise InputError(f"'{url}' is no web address.", remedy="Start it with https://.")
        if "://" not in root:
            return cls(str(Path(root).expanduser().resolve()), format, url)
        # A bucket is not reached yet, because its credentials may come from a block.
        if not re.fullmatch(r"s3://[\w.-]+(/.*)?", root):
            raise InputError(
                "export_to is no folder or bucket.", remedy="Write s3://bucket/prefix."
            )
        import_extra("obstore", "s3", "An export to s3://")
        return cls(root.rstrip("/"), format, url)

    def files(self, catalog: Catalog) -> dict[str, list[str] | None]:
        """Name the files of a store's export, each with its variables. None stands for all."""
        if self.format == "nc":
            return {"results.nc": None}
        tables: dict[tuple[str, ...], list[str]] = {("member",): ["status"]}
        for name in (*catalog.outputs, *catalog.derived):
            dims = catalog.arrays[name].dims
            if name not in catalog.usual_sizes and dims and len(set(dims)) == len(dims):
                tables.setdefault(dims, []).append(name)
        return {
            f"{'-'.join(['by', *dims[1:]]) if dims[1:] else 'members'}.{self.format}": names
            for dims, names in tables.items()
        }

    def put(self, folder: str, name: str, write: Callable[[Path], object]) -> None:
        """Have `write` make a file, at its place in a folder or on its way to a bucket."""
        if "://" not in self.root:
            write(Path(self.root, folder, name))
            return
        with scratch_folder("ensemble-export-") as scratch:
            write(scratch / name)
            study, _, run = folder.partition("/")  # a lock stays in a bucket, so runs share one
            with Lease(locate(f"{self.root}/{study}"), wait=True) as writer:
                writer.put(f"{run}/{name}", (scratch / name).read_bytes())

    def link(self, folder: str, name: str) -> str | None:
        """Give a file's web address, if it has one. A browser follows no link to a path."""
        return self.url and f"{self.url}/{quote(f'{folder}/{name}')}"
