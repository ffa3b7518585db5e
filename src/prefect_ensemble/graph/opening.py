"""Open, load and drop graphs: the choice of a back end from a path or an address."""

import os
import re
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from prefect_ensemble.errors import InputError, import_extra
from prefect_ensemble.graph.embedded import EmbeddedStorage
from prefect_ensemble.graph.folder import CURRENT, FolderHandle, GraphFolder, cache_folder, cached
from prefect_ensemble.graph.graph import Graph
from prefect_ensemble.graph.options import FolderOptions, ReadOptions, RedisOptions
from prefect_ensemble.graph.redis.address import is_redis_url
from prefect_ensemble.graph.sources import build_from
from prefect_ensemble.graph.storage import Progress, no_progress

if TYPE_CHECKING:
    from prefect_ensemble.graph.redis.versions import RedisVersions

Location = str | os.PathLike[str]
_MISTYPED_ADDRESS = re.compile(r"(?i)rediss?(:(?!//)|//).*|[\w.-]+:\d+")


def open_graph(source: object, **options: object) -> Graph:
    r"""Open a graph from a file, an object, a folder or Redis.

    A file or an object is built in a cache on first use, once for each content.

    Args:
        source: An edge list, a sparse matrix (.npz, .mtx or a SciPy object), a NetworkX graph, a
            folder that `load_graph` wrote, or a redis:// or rediss:// address.
        **options: The keys that a study gives beside `graph`, which the manual's page "Study keys"
            lists. An edge list needs `directed`, and an address needs `name`.

    Example:
        >>> from pathlib import Path
        >>> from prefect_ensemble.graph import open_graph
        >>> _ = Path("roads.csv").write_text("source,target,km\n0,1,12\n1,2,30\n")
        >>> roads = open_graph("roads.csv", directed=False)
        >>> roads.successors([1])[0], roads.edge_features("km")
        (array([0, 2]), array([12, 30]))
    """
    if is_redis_url(source):
        in_redis = RedisOptions.parse(options, "a graph in Redis")
        return _as_declared(_redis(str(source), in_redis).current(), in_redis)
    if isinstance(source, str | os.PathLike) and (path := _path(source)).is_dir():
        in_folder = FolderOptions.parse(options, "a graph in a folder")
        if (digest := GraphFolder(path).tagged(CURRENT)) is None:
            raise InputError(f"{path} holds no graph. 'prefect-ensemble graph load' loads one.")
        return _as_declared(_opened(FolderHandle(path, digest)), in_folder)
    return _opened(cached(*_readable(source, options)))


def load_graph(
    source: object,
    destination: Location,
    *,
    name: str | None = None,
    progress: Progress = no_progress,
    **options: object,
) -> Graph:
    """Store a graph in a folder or in Redis, as the current version there.

    Earlier versions stay for whoever still reads them, until `drop_graph` removes them.

    Args:
        source: An edge list, a sparse matrix (.npz, .mtx or a SciPy object) or a NetworkX graph.
        destination: A folder, or a redis:// or rediss:// address.
        name: The graph's name in Redis.
        progress: A function that is called with the name of each stage and its share that is done.
        **options: How to read the source, as for `open_graph`.

    Returns:
        The `Graph`, as it is stored there.

    Example:
        >>> import networkx as nx
        >>> from prefect_ensemble.graph import load_graph, open_graph
        >>> load_graph(nx.karate_club_graph(), "graphs/club").num_nodes
        34
        >>> open_graph("graphs/club").num_edges
        78
    """
    if not is_redis_url(destination):
        folder = _folder(destination, name)
        builder = partial(build_from, *_readable(source, options), progress)
        return _opened(FolderHandle(folder.path, folder.add(builder, CURRENT)))
    connection = {"retry_for": options.pop("retry_for")} if "retry_for" in options else {}
    builder = partial(build_from, *_readable(source, options), progress)
    in_redis = RedisOptions.parse({"name": name, **connection}, "a graph in Redis")
    versions = _redis(str(destination), in_redis)
    with tempfile.TemporaryDirectory(prefix="prefect-ensemble-graph-") as scratch:
        builder(Path(scratch, "graph"), Path(scratch))
        return versions.add(EmbeddedStorage.mapped(Path(scratch, "graph")), progress)


def drop_graph(location: Location, *, name: str | None = None, keep_current: bool = False) -> int:
    """Remove the versions of a stored graph, or what the cache holds of a file.

    Args:
        location: A folder, a redis:// or rediss:// address, or a source file, which is kept.
        name: The graph's name in Redis.
        keep_current: Remove only the earlier versions.

    Returns:
        How many versions were removed.

    Example:
        >>> import networkx as nx
        >>> from prefect_ensemble.graph import drop_graph, load_graph
        >>> for size in (3, 4, 5):
        ...     _ = load_graph(nx.path_graph(size), "graphs/road")
        >>> drop_graph("graphs/road", keep_current=True)
        2
    """
    if is_redis_url(location):
        in_redis = RedisOptions.parse({"name": name}, "a graph in Redis")
        return _redis(str(location), in_redis).drop(keep_current)
    folder = _folder(location, name)
    return (folder if folder.path.is_dir() else cache_folder(folder.path)).drop(keep_current)


def _redis(url: str, options: RedisOptions) -> "RedisVersions":
    import_extra("redis", "redis", "A graph in Redis")
    from prefect_ensemble.graph.redis.versions import RedisVersions

    return RedisVersions(url, options)


def _folder(location: Location, name: str | None) -> GraphFolder:
    if name is not None:
        raise InputError("Only a graph in Redis has a 'name'. Leave it out, or give an address.")
    if _MISTYPED_ADDRESS.fullmatch(os.fspath(location)):
        raise InputError(
            f"{os.fspath(location).rpartition('@')[2]} looks like a server. Write it as "
            "redis://host:port, or start a folder's path with ./"
        )
    return GraphFolder(_path(location))


def _path(location: Location) -> Path:
    scheme, separator, _ = os.fspath(location).partition("://")
    if separator:
        raise InputError(
            f"A graph cannot be read from or written to {scheme}:// here. Give a local path; "
            "redis:// and rediss:// are for opening a graph and as the destination of a load."
        )
    return Path(location).expanduser().absolute()


def _readable(source: object, options: Mapping[str, object]) -> tuple[object, ReadOptions]:
    reading = ReadOptions.parse(options, "reading a graph")
    if not isinstance(source, str | os.PathLike):
        return source, reading.anchored_at(Path.cwd())
    if not (path := _path(source)).is_file():
        raise InputError(f"There is no file {path}. Give the path of an edge list or a matrix.")
    return path, reading.anchored_at(path.parent)


def _opened(handle: FolderHandle) -> Graph:
    return Graph(handle, handle.open())


def _as_declared(graph: Graph, options: FolderOptions) -> Graph:
    if options.directed not in (None, graph.directed):
        raise InputError(
            f"{graph} was loaded as {'directed' if graph.directed else 'undirected'}. "
            "Leave 'directed' out, or load it again."
        )
    return graph
