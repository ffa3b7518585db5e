"""Prefect blocks. Prefect imports this module in every server and worker, so it stays light."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any

from prefect.blocks.core import Block
from pydantic import (
    BeforeValidator,
    Field,
    SecretStr,
    ValidationError,
    WithJsonSchema,
    WrapSerializer,
)

from prefect_ensemble.errors import InputError
from prefect_ensemble.store.volumes.access import storage_options
from prefect_ensemble.study.cluster import Cluster
from prefect_ensemble.study.section import refusal

if TYPE_CHECKING:
    from prefect_ensemble.study.study import Study

__all__ = ["EnsembleCluster", "EnsembleStore"]


# For the Prefect UI, which fills in the name and cannot show a docstring's example.
_CODE_EXAMPLE = """```python
from prefect_ensemble.flows import serve

if __name__ == "__main__":
    serve("study.yaml", {}="BLOCK_NAME")
```"""
_UNITS = {"walltime": "s", "memory": "B"}
_TEXT = {"type": "string"}
_SECRET = {**_TEXT, "format": "password", "writeOnly": True}


def _filled(given: Any) -> Any:
    """Trim what was typed, and drop the empty boxes and unused cards that a form sends too."""
    if isinstance(given, dict):
        return {
            key: kept for key, value in given.items() if (kept := _filled(value)) is not None
        } or None
    if isinstance(given, list):
        return [kept for each in given if (kept := _filled(each)) is not None]
    return (given.strip() or None) if isinstance(given, str) else given


def _cluster_keys(given: Any) -> Any:
    """Read a saved cluster. The first release saved `report_from` in every block."""
    keys = _filled(given) or {}
    if isinstance(keys, dict):
        keys.pop("report_from", None)
    return keys


def _as_secret(given: Any) -> SecretStr | None:
    """Wrap whatever was typed as a secret. Nothing is refused, as a refusal would quote it."""
    given = _filled(given.get_secret_value() if isinstance(given, SecretStr) else given)
    return None if given is None else SecretStr(str(given))


def _boxes(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Make the JSON Schema of a form's section, with a box for each key and none required.

    Prefect's form hides a value that may be null behind a tab, and has no title for a reference.
    """
    boxes = {}
    for position, (key, field) in enumerate(schema["properties"].items()):
        kind = field.get("anyOf", [field])[0]
        if "$ref" in kind:
            kind = _boxes(definitions[kind["$ref"].rpartition("/")[2]], definitions)
        elif key in _UNITS:
            kind = _TEXT
        described = {"description": field["description"]} if "description" in field else {}
        box = {name: value for name, value in kind.items() if name != "default"}
        boxes[key] = box | described | {"title": key, "position": position}
    return {"type": "object", "description": schema["description"], "properties": boxes}


def _with_units(cluster: Cluster, dump: Callable[[Cluster], dict[str, Any]]) -> dict[str, Any]:
    """Dump a cluster with its time and memory as text, since the form hides a number there."""
    keys = dump(cluster)
    return keys | {key: f"{keys[key]:.15g}{unit}" for key, unit in _UNITS.items() if keys.get(key)}


_CLUSTER = Cluster.model_json_schema()
_Text = Annotated[str | None, BeforeValidator(_filled), WithJsonSchema(_TEXT)]
_Secret = Annotated[SecretStr | None, BeforeValidator(_as_secret), WithJsonSchema(_SECRET)]
_Cluster = Annotated[
    Cluster,
    BeforeValidator(_cluster_keys),
    WrapSerializer(_with_units),
    WithJsonSchema(_boxes(_CLUSTER, _CLUSTER["$defs"])),
]


class _Explained:
    @classmethod
    def model_validate(cls, obj: Any, **options: Any) -> Any:
        """Load a block, and name the field at fault if what was saved is not valid.

        :meta private:
        """
        try:
            return super().model_validate(obj, **options)  # type: ignore[misc]
        except ValidationError as error:
            raise InputError(
                f"{refusal(error)} Edit the block under Blocks in the Prefect UI."
            ) from None


class EnsembleStore(_Explained, Block):
    """Where ensembles are stored, and the credentials to reach them.

    Args:
        location: A folder, or s3://bucket/prefix. A study's own `store` is a path inside it.
        access_key_id: The key for S3. By default it comes from the environment or the AWS profile.
        secret_access_key: The secret that belongs to that key.
        session_token: The token that belongs to a temporary key.
        endpoint: The address of an S3 server other than Amazon's.
        region: The bucket's region.

    Example:
        A deployment names the saved block as its `store_block`.

        >>> from prefect_ensemble.blocks import EnsembleStore
        >>> _ = EnsembleStore(location="s3://science/floods").save("floods", overwrite=True)
        >>> block = EnsembleStore.load("floods")
        >>> block.location
        's3://science/floods'
    """

    _block_type_name = "Ensemble Store"
    _code_example = _CODE_EXAMPLE.format("store_block")

    location: _Text = Field(
        default=None,
        description="A folder, or s3://bucket/prefix. A study's own store path starts there.",
    )
    access_key_id: _Secret = None
    secret_access_key: _Secret = None
    session_token: _Secret = None
    endpoint: _Text = Field(default=None, description="For S3 servers other than Amazon's.")
    region: _Text = None

    def applied_to(self, study: "Study") -> "Study":
        """Make a copy of a study whose store lies under this block's location.

        Args:
            study: A study whose `store`, if it has one, is a relative path.

        Example:
            >>> from prefect_ensemble import Study
            >>> block.applied_to(Study(model="hymod", store="spring.zarr")).store
            's3://science/floods/spring.zarr'
        """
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
        """Give this block's credentials to every store that is opened inside a `with` block.

        Example:
            >>> from prefect_ensemble import open_results
            >>> with block.credentials():  # doctest: +SKIP
            ...     results = open_results("s3://science/floods/spring.zarr")
        """
        keys = ("access_key_id", "secret_access_key", "session_token")
        secrets = {key: each.get_secret_value() for key in keys if (each := getattr(self, key))}
        return storage_options(**secrets, endpoint=self.endpoint, region=self.region)


class EnsembleCluster(_Explained, Block):
    """Where an ensemble's members run: local workers, a Dask scheduler or a batch queue.

    Args:
        cluster: The same keys as a study's `cluster`.

    Example:
        A deployment names the saved block as its `cluster_block`.

        >>> from prefect_ensemble.blocks import EnsembleCluster
        >>> queue = {"queue_system": "slurm", "workers": 20, "walltime": "4h"}
        >>> _ = EnsembleCluster(cluster=queue).save("campus", overwrite=True)
        >>> block = EnsembleCluster.load("campus")
        >>> block.cluster.queue_system
        'slurm'
    """

    _block_type_name = "Ensemble Cluster"
    _code_example = _CODE_EXAMPLE.format("cluster_block")

    cluster: _Cluster = Field(
        title="Cluster", description="The same keys as a study's cluster section."
    )

    def applied_to(self, study: "Study") -> "Study":
        """Make a copy of a study that runs on this block's cluster.

        Args:
            study: The study, whose own `cluster` is set aside.

        Example:
            >>> from prefect_ensemble import Study
            >>> block.applied_to(Study(model="hymod")).cluster.workers
            20
        """
        return study.replace(cluster=self.cluster)
