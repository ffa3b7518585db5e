import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.context import RequestContext
from tensorboard.data.server_ingester import SubprocessServerDataIngester, get_server_binary
from tensorboard.util.grpc_util import ChannelCredsType
from tensorboard.util.tensor_util import make_ndarray

from prefect_ensemble import simulate
from prefect_ensemble.analysis.scoring.live import LiveScores, Reading, Standing
from prefect_ensemble.analysis.scoring.tensorboard import Board
from prefect_ensemble.engine.planning.setup import Setup
from prefect_ensemble.engine.run import Run
from prefect_ensemble.engine.running.batch import execute
from prefect_ensemble.store.place import Place, locate
from prefect_ensemble.store.volumes.memory import MemoryVolume
from prefect_ensemble.study.observations.sections import ScoreName
from tests.analysis.support import gauge, line
from tests.conftest import wait_until
from tests.support import CHANNEL


def scalars(folder, tag="height/bias/best", loader=None):
    points = (loader or EventAccumulator(str(folder))).Reload().Tensors(tag)
    return [(each.step, make_ndarray(each.tensor_proto).item()) for each in points]


def readings_of(study):
    """What live scoring sees after each write of a run."""
    readings, watchers = [], []

    class Watched(MemoryVolume):
        def put(self, *arguments):
            super().put(*arguments)
            readings.extend(filter(None, (each.read() for each in watchers)))

    with Run(Setup(study, Place("memory", Watched(), "store"))) as run:
        watchers.append(LiveScores(run.place, run.catalog, study))
        for batch in run.batches():
            execute(batch, run.plan, CHANNEL)
    return [(each.steps, *each.standings[0][1:]) for each in readings]


def test_checkpoints_are_scored_until_members_finish():
    study = line(
        gauge(np.zeros(7), metrics="bias"),
        clock={"stop": 6, "step": 1},
        slopes=[4, 2],
        checkpoint={"every_steps": 2},
    )
    readings = readings_of(study)
    # Steps in the store; best and median; members; observations.
    assert readings[:2] == [(2, 2, 2, 1, 2), (4, 6, 6, 1, 4)]
    assert readings[-2:] == [(6, 12, 12, 1, 7), (12, 6, 9, 2, 7)]


def test_only_the_runs_own_members_count(tmp_path):
    simulate(line(gauge(np.zeros(5), metrics="bias"), slopes=[0, 1, 3]), tmp_path / "s.zarr")
    study = line(gauge(np.zeros(5), metrics="bias"), slopes=[1, 3])
    with Run(Setup(study, locate(tmp_path / "s.zarr"))) as run:
        (standing,) = LiveScores(run.place, run.catalog, study, run.plan.selection).read().standings
    assert (standing.best, standing.median, standing.members) == (2, 4, 2)


def test_the_cap_holds_while_running_and_not_afterwards():
    study = line(gauge([0, 9, 0, 9, 0], metrics="bias", live_observations=3), slopes=[0])
    assert readings_of(study)[-1] == (4, 0, 0, 1, 3)
    assert simulate(study).gauge__height__bias.item() == pytest.approx(-3.6)


def test_tensorboard_has_a_run_for_each_set(tmp_path):
    study = line(gauge(), gauge([1, 1], name="other"), tensorboard=tmp_path / "logs")
    for _ in range(2):
        simulate(study, tmp_path / "s.zarr")
    assert scalars(tmp_path / "logs" / "gauge") == [(12, 0)]
    assert scalars(tmp_path / "logs" / "other", "height/bias/median") == [(12, 0)]
    assert len(list((tmp_path / "logs" / "gauge").iterdir())) == 1


def record(folder, store_id, points, is_final=False):
    board = Board(line(tensorboard=folder), store_id)
    for step, value in points:
        standing = Standing(ScoreName("gauge", "height", "bias"), value, value, 1, 1)
        board.record(Reading(step, [standing]), is_final=is_final)


def test_no_point_is_doubled_or_left_stale(tmp_path):
    def log(*arguments, **options):
        record(tmp_path, *arguments, **options)
        return scalars(tmp_path / "gauge")

    log("first", [(1, 9), (2, 8), (3, 7)])
    (file,) = (tmp_path / "gauge").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert log("first", [(2, 8), (3, 7), (4, 6)]) == [(1, 9), (2, 8), (3, 7), (4, 6)]
    assert log("first", [(4, 5)], is_final=True) == [(1, 9), (2, 8), (3, 7), (4, 5)]
    assert log("overwritten", [(2, 1)]) == [(2, 1)]
    assert log("overwritten", [(2, 1), (3, 0)]) == [(2, 1), (3, 0)]


def test_a_loader_that_is_running_drops_an_older_stores_points(tmp_path):
    record(tmp_path, "first", [(1, 9), (2, 8), (3, 7)])
    loader = EventAccumulator(str(tmp_path / "gauge")).Reload()
    record(tmp_path, "overwritten", [(2, 1)])
    assert scalars(tmp_path, loader=loader) == [(2, 1)]


def test_the_default_loader_shows_only_the_present_store(tmp_path):
    record(tmp_path, "first", [(1, 9), (2, 8), (3, 7)])
    record(tmp_path, "overwritten", [(2, 1), (3, 5)])
    record(tmp_path, "overwritten", [(3, 0)], is_final=True)
    server = SubprocessServerDataIngester(
        get_server_binary(),
        str(tmp_path),
        reload_interval=0,
        channel_creds_type=ChannelCredsType.LOCAL,
        extra_flags=["--host=127.0.0.1"],
    )
    server.start()

    def shown():
        runs = server.data_provider.read_scalars(
            RequestContext(), experiment_id="", plugin_name="scalars", downsample=10
        )
        return runs.get("gauge", {}).get("height/bias/best")

    try:
        assert [(each.step, each.value) for each in wait_until(shown)] == [(2, 1), (3, 0)]
    finally:
        server._stdin_handle.close()  # which ends it
