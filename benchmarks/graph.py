"""Compare the graph back ends with NetworkX, and Redis batches with a request for each node.

    python -m benchmarks.graph [--edges 10000000]

NetworkX needs about 3 GB at the default size, and the Redis part needs redis-server.
"""

import argparse
import gc
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import psutil
from redis import RedisCluster

from prefect_ensemble.graph import Graph, load_graph, open_graph
from prefect_ensemble.graph.arrays import Ids
from tests.graph.servers import cluster

MEAN_DEGREE = 20
BATCH = 10_000
SAMPLE = 5
REPEATS = 15

Figures = dict[str, float]


def write_random_graph(path: Path, edges: int) -> None:
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        for start in range(0, edges, 1_000_000):
            pairs = rng.integers(2 * edges // MEAN_DEGREE, size=(min(1_000_000, edges - start), 2))
            file.writelines(f"{source} {target}\n" for source, target in pairs.tolist())


def microseconds_per_node(
    ask: Callable[[Ids], object], nodes: int, clock: Callable[[], float], batch: int = BATCH
) -> float:
    """The median over fresh random batches, so that the processor's cache does not hold them."""
    rng, seconds = np.random.default_rng(1), []
    for _ in range(REPEATS):
        chosen = rng.integers(nodes, size=batch)
        started = clock()
        ask(chosen)
        seconds.append(clock() - started)
    return 1e6 * statistics.median(seconds) / batch


def resident_megabytes() -> float:
    return float(psutil.Process().memory_info().rss / 1e6)


def measure_networkx(path: Path) -> Figures:
    gc.disable()  # In NetworkX's favour: collections would walk its millions of dictionaries.
    before, started = resident_megabytes(), time.process_time()
    graph = nx.read_edgelist(path, nodetype=int)
    figures = {
        "load, s": time.process_time() - started,
        "memory, MB": resident_megabytes() - before,
    }

    def lookup(nodes: Ids) -> list[list[int]]:
        return [list(graph.neighbors(node)) for node in nodes.tolist() if node in graph]

    def sample(nodes: Ids) -> list[list[int]]:
        return [random.sample(found, min(SAMPLE, len(found))) for found in lookup(nodes)]

    return figures | {
        "lookup, µs a node": microseconds_per_node(lookup, len(graph), time.process_time),
        "sampling, µs a node": microseconds_per_node(sample, len(graph), time.process_time),
    }


def measure_load(path: Path, folder: Path) -> Figures:
    sizes, started = [resident_megabytes()], time.process_time()
    load_graph(path, folder, directed=False, progress=lambda *_: sizes.append(resident_megabytes()))
    print(f"Loading took up to {max(sizes) - sizes[0]:.0f} MB between blocks.")
    return {"load, s": time.process_time() - started}


def measure_embedded(folder: Path) -> Figures:
    graph = open_graph(folder)
    # Every file in full, though these queries bring only half of them into memory.
    stored = sum(file.stat().st_size for file in (folder / graph.digest).iterdir())
    return {"memory, MB": stored / 1e6} | measure_queries(graph, time.process_time)


def measure_queries(graph: Graph, clock: Callable[[], float]) -> Figures:
    rng = np.random.default_rng(2)

    def sample(nodes: Ids) -> object:
        return graph.sample_successors(nodes, SAMPLE, rng=rng)

    return {
        "lookup, µs a node": microseconds_per_node(graph.successors, graph.num_nodes, clock),
        "sampling, µs a node": microseconds_per_node(sample, graph.num_nodes, clock),
    }


def measure_request_per_node(graph: Graph, url: str) -> Figures:
    """The plain layout, with no cost of ours: a Redis set for each node, and a command for each."""
    client: Any = RedisCluster.from_url(url)
    pipeline = client.pipeline()
    for node, neighbours in enumerate(graph.successors(np.arange(min(BATCH, graph.num_nodes)))):
        pipeline.sadd(f"plain:{node}", node, *neighbours.tolist())
    stored = len(pipeline.execute())

    def per_node(command: Callable[[str], object]) -> float:
        def ask(nodes: Ids) -> object:
            return [command(f"plain:{node}") for node in nodes.tolist()]

        return microseconds_per_node(ask, stored, time.perf_counter, batch=1000)

    return {
        "lookup, µs a node": per_node(client.smembers),
        "sampling, µs a node": per_node(lambda key: client.srandmember(key, SAMPLE)),
    }


def measure_single_calls(graph: Graph) -> Figures:
    rng = np.random.default_rng(2)

    def per_node(call: Callable[[int], object]) -> float:
        def ask(nodes: Ids) -> object:
            return [call(node) for node in nodes.tolist()]

        return microseconds_per_node(ask, graph.num_nodes, time.perf_counter, batch=200)

    return {
        "lookup, µs a node": per_node(graph.successors),
        "sampling, µs a node": per_node(
            lambda node: graph.sample_successors(node, SAMPLE, rng=rng)
        ),
    }


def in_new_process(measure: Callable[..., Figures], *arguments: Path) -> Figures:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def compare(title: str, ours: Figures, theirs: Figures) -> None:
    print(f"\n{title}")
    for name, value in ours.items():
        print(f"{name:22}{value:10.2f}{theirs[name]:10.2f}{theirs[name] / value:8.1f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time graph queries on a random graph.")
    parser.add_argument("--edges", type=int, default=10_000_000)
    edges = parser.parse_args().edges
    print(f"{edges:,} edges; batches of {BATCH:,}; load average {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as scratch:
        path, folder = Path(scratch, "edges.txt"), Path(scratch, "graph")
        write_random_graph(path, edges)
        ours = in_new_process(measure_load, path, folder) | in_new_process(measure_embedded, folder)
        compare("Embedded against NetworkX, CPU time", ours, in_new_process(measure_networkx, path))
        with cluster(Path(scratch)) as servers:
            graph = load_graph(path, servers[0].url, name="benchmark", directed=False)
            batched = measure_queries(graph, time.perf_counter)
            compare("Redis against a call a node, wall time", batched, measure_single_calls(graph))
            plain = measure_request_per_node(graph, servers[0].url)
            compare("Redis against a bare command a node, wall time", batched, plain)


if __name__ == "__main__":
    main()
