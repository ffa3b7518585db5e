"""Prefect blocks. Prefect imports this module in every server and worker, so it stays light."""

from contextlib import AbstractContextManager
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from prefect.blocks.core import Block
from pydantic import Field, SecretStr

from prefect_ensemble.errors import InputError
from prefect_ensemble.store.volumes.access import storage_options
from prefect_ensemble.study.cluster import Cluster

if TYPE_CHECKING:
    from prefect_ensemble.study.study import Study

__all__ = ["EnsembleCluster", "EnsembleStore"]


class EnsembleStore(Block):
    """Where ensembles are stored, and the credentials to reach them."""

    _block_type_name = "Ensemble Store"

    location: str | None = Field(
        default=None,
        description="A folder, or s3://bucket/prefix. A study's own store path starts there.",
    )
    access_key_id: SecretStr | None = None
    secret_access_key: SecretStr | None = None
    session_token: SecretStr | None = None
    endpoint: str | None = Field(default=None, description="For S3 servers other than Amazon's.")
    region: str | None = None

    def applied_to(self, study: "Study") -> "Study":
        """The study, with its store under this block's location."""
        if not self.location:
            return study
        path = PurePosixPath(study.store or f"{study.name}.zarr")
        if path.is_absolute() or ".." in path.parts or path.parts[0].endswith(":"):
            raise InputError(
                "store: with a store block that has a location, give a path inside that location, "
                f"such as {path.name}."
            )
        root = self.location if "://" in self.location else str(Path(self.location).expanduser())
        return study.replace(store=f"{root.rstrip('/')}/{path}")

    def credentials(self) -> AbstractContextManager[None]:
        """Stores that are opened inside this `with` block use these credentials."""
        keys = ("access_key_id", "secret_access_key", "session_token")
        secrets = {key: each.get_secret_value() for key in keys if (each := getattr(self, key))}
        return storage_options(**secrets, endpoint=self.endpoint, region=self.region)


class EnsembleCluster(Block):
    """Where an ensemble's members run: local workers, a Dask scheduler or a batch queue."""

    _block_type_name = "Ensemble Cluster"

    cluster: Cluster = Field(description="The same keys as a study's cluster section.")

    def applied_to(self, study: "Study") -> "Study":
        """The study, on this block's cluster."""
        return study.replace(cluster=self.cluster)
