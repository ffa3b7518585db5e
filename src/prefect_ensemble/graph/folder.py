"""Versions of an embedded graph in a folder, and the cache of graphs built from files.

Each version is a sub-folder named after its digest. It is built elsewhere, synced and renamed into
place, and only then does a tag (a small file) name it, so a reader sees a whole graph or none.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

from filelock import FileLock

from prefect_ensemble.errors import InputError
from prefect_ensemble.graph.embedded import EmbeddedStorage
from prefect_ensemble.graph.manifest import FORMAT_VERSION, Manifest
from prefect_ensemble.graph.options import ReadOptions
from prefect_ensemble.graph.sources import READER_VERSION, build_from
from prefect_ensemble.graph.storage import GraphUnavailableError, no_progress
from prefect_ensemble.io.atomic import publish, sync, write_atomically
from prefect_ensemble.io.cache_folder import user_cache

CACHE_VARIABLE = "PREFECT_ENSEMBLE_GRAPH_CACHE"
CURRENT = "current"
_LOCK = "graph.lock"
_VERSION = re.compile(r"[0-9a-f]{32}")

Builder = Callable[[Path, Path], Manifest]
"""Creates the folder that it is given first, and may use the second for scratch files."""


@dataclass(frozen=True)
class GraphFolder:
    path: Path

    def exists(self) -> bool:
        return (self.path / _LOCK).exists()

    def tagged(self, tag: str) -> str | None:
        """The digest that a tag names, if that version is there."""
        try:
            digest = (self.path / f"{tag}.tag").read_text()
        except FileNotFoundError:
            return None
        return digest if (self.path / digest).is_dir() else None

    def add(self, builder: Builder, tag: str, reuse: bool = False) -> str:
        """Build and tag a version. With `reuse`, processes that race for a tag build only once."""
        with self._locked() as staging:
            if reuse and (digest := self.tagged(tag)):
                return digest
            built = staging / "graph"
            digest = builder(built, staging).digest
            if not (self.path / digest).exists():
                publish(built, self.path / digest)
            sync(self.path)  # A load that was killed may have renamed the version, and no more.
            write_atomically(self.path / f"{tag}.tag", digest.encode(), staging)
            sync(self.path)
            return digest

    def drop(self, keep_current: bool) -> int:
        """Remove versions, and return how many."""
        if not self.exists():
            return 0
        with self._locked() as staging:
            kept = self.tagged(CURRENT) if keep_current else None
            versions = [path for path in self.path.iterdir() if _VERSION.fullmatch(path.name)]
            dropped = [path for path in versions if path.name != kept]
            for path in dropped:
                path.rename(staging / path.name)
            for path in self.path.glob("*.tag"):
                if not self.tagged(path.stem):
                    path.unlink()
        return len(dropped)

    @contextmanager
    def _locked(self) -> Iterator[Path]:
        """Hold the lock, which ends with its process, and give an empty staging folder."""
        self._create()
        staging = self.path / "staging"
        with FileLock(self.path / _LOCK):
            shutil.rmtree(staging, ignore_errors=True)  # Left by a load that was killed.
            staging.mkdir()
            try:
                yield staging
            finally:
                shutil.rmtree(staging)

    def _create(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if any(self.path.iterdir()) and not self.exists():
                raise InputError(f"{self.path} holds other files. Give the graph its own folder.")
            (self.path / _LOCK).touch()
        except OSError as error:
            raise InputError(
                f"Cannot write a graph to {self.path}: {error.strerror}. Choose another folder "
                f"(for the cache, with {CACHE_VARIABLE})."
            ) from error


@dataclass(frozen=True)
class FolderHandle:
    folder: Path
    digest: str
    recipe: tuple[Path, ReadOptions] | None = field(default=None, compare=False)
    """How to build the graph again, on a machine that sees its files but not this cache."""

    def open(self) -> EmbeddedStorage:
        folder = self.folder
        if self.recipe and not (folder / self.digest).is_dir() and self.recipe[0].is_file():
            folder = cached(*self.recipe).folder
        if not (folder / self.digest).is_dir():
            raise GraphUnavailableError(
                f"Version {self.digest[:12]} of the graph in {self} was dropped, or this machine "
                "cannot see it. Load the same data again, on a file system that all workers share."
            )
        return _mapped(folder / self.digest)

    def __str__(self) -> str:
        return str(self.recipe[0] if self.recipe else self.folder)


def cache_folder(source: object) -> GraphFolder:
    """Where the builds of one file are kept, or those of all sources that are not files."""
    root = Path(os.environ.get(CACHE_VARIABLE) or user_cache() / "graphs").absolute()
    if not isinstance(source, Path):
        return GraphFolder(root / "objects")
    return GraphFolder(
        root / f"{source.name[:40]}-{hashlib.sha256(bytes(source)).hexdigest()[:16]}"
    )


def cached(source: object, options: ReadOptions) -> FolderHandle:
    """Build a source in the cache, unless files with this content were built in this way before."""
    folder, builder = cache_folder(source), partial(build_from, source, options, no_progress)
    if not isinstance(source, Path) or options.holds_arrays():
        return FolderHandle(folder.path, folder.add(builder, CURRENT))
    recipe = hashlib.sha256(f"{FORMAT_VERSION} {READER_VERSION} {options!r}".encode())
    for path in [source, *options.files()]:
        try:
            with path.open("rb") as file:
                recipe.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    tag = recipe.hexdigest()[:32]
    digest = folder.tagged(tag) or folder.add(builder, tag, reuse=True)
    return FolderHandle(folder.path, digest, (source, options))


# A worker unpickles the same handle again and again.
@lru_cache(maxsize=8)
def _mapped(version: Path) -> EmbeddedStorage:
    return EmbeddedStorage.mapped(version)
