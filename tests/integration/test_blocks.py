"""Blocks, whose secrets must reach the workers and nothing else."""

import json
import subprocess
import sys
import uuid

import pytest

from prefect_ensemble import InputError, Study, open_results
from prefect_ensemble.blocks import EnsembleCluster, EnsembleStore
from prefect_ensemble.flows import study_flow
from prefect_ensemble.integration.forms.settings import load_block
from prefect_ensemble.store.place import locate
from tests.conftest import ROOT, wait_until
from tests.integration.harness import write_study
from tests.store.volumes.conftest import minio, no_settings_of_the_developer  # noqa: F401
from tests.store.volumes.minio import BUCKET, KEY, SECRET

pytestmark = pytest.mark.xdist_group("deploy")


@pytest.mark.slow
def test_prefect_finds_the_blocks_without_loading_the_engine():
    program = (
        "import sys, prefect.plugins\n"
        "print(prefect.plugins.load_prefect_collections()['prefect_ensemble'].__all__)\n"
        "print({'xarray', 'pandas', 'matplotlib', 'prefect_ensemble.engine'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.splitlines() == ["['EnsembleCluster', 'EnsembleStore']", "set()"]


@pytest.mark.parametrize("store", ["/data/a.zarr", "../a.zarr", "s3://other/a.zarr"])
def test_a_store_must_lie_inside_the_blocks_location(store):
    with pytest.raises(InputError, match=r"such as a\.zarr"):
        EnsembleStore(location="/data").applied_to(Study(model="sir", store=store))


def saved_from_the_form(api, kind, **data):
    """The server stores what the form sends, unchecked."""
    kind.register_type_and_schema()
    name, type_id = (
        uuid.uuid4().hex,
        api.call("GET", f"/block_types/slug/{kind.get_block_type_slug()}")["id"],
    )
    schema_id = str(kind._block_schema_id)
    api.call(
        "POST",
        "/block_documents/",
        name=name,
        data=data,
        block_schema_id=schema_id,
        block_type_id=type_id,
    )
    return name


def test_a_cluster_that_the_first_release_saved_still_loads(api):
    saved = json.loads((ROOT / "tests/formats/v1/cluster-block.json").read_text())
    assert saved["cluster"]["report_from"] == "flow"
    cluster = EnsembleCluster.load(saved_from_the_form(api, EnsembleCluster, **saved)).cluster
    assert (cluster.queue_system, cluster.workers) == ("slurm", 20)
    assert (cluster.walltime, cluster.memory) == (4 * 3600, 8e9)


def test_spaces_and_line_breaks_around_a_field_are_dropped(api):
    typed = {"location": "/data\n", "endpoint": " http://127.0.0.1:9000 ", "session_token": "t\r\n"}
    store = EnsembleStore.load(saved_from_the_form(api, EnsembleStore, **typed))
    assert store.applied_to(Study(model="sir", store="a.zarr")).store == "/data/a.zarr"
    assert (store.endpoint, store.session_token.get_secret_value()) == (
        "http://127.0.0.1:9000",
        "t",
    )
    typed = {"queue_system": "slurm", "queue": "short\n", "directives": [" --qos=long\n", ""]}
    cluster = EnsembleCluster(cluster=typed).cluster
    assert (cluster.queue, cluster.directives) == ("short", ["--qos=long"])


def test_a_block_that_cannot_load_names_the_field_and_the_remedy(api):
    name = saved_from_the_form(api, EnsembleCluster, cluster={"workers": 2, "cores": 4})
    with pytest.raises(
        InputError, match=f"Cluster block '{name}': cluster: cores is for jobs.*remove cores"
    ):
        load_block(EnsembleCluster, name)


def test_boxes_take_units_and_may_be_left_empty(api):
    typed = {"queue_system": "slurm", "walltime": "90min", "memory": "4GB"}
    empty = {"queue": "", "tls": {"cert": ""}, "adapt": {}}
    cluster = EnsembleCluster.load(
        saved_from_the_form(api, EnsembleCluster, cluster=typed | empty)
    ).cluster
    assert (cluster.walltime, cluster.memory, cluster.queue, cluster.adapt) == (
        5400,
        4e9,
        None,
        None,
    )
    store = EnsembleStore.load(
        saved_from_the_form(api, EnsembleStore, location="/data", session_token="")
    )
    assert (store.location, store.session_token) == ("/data", None)


def test_a_block_from_python_keeps_its_values_as_the_text_that_the_form_shows(api):
    block, name = (
        EnsembleCluster(cluster={"queue_system": "sge", "walltime": "2h", "memory": "1GB"}),
        uuid.uuid4().hex,
    )
    saved = api.call("GET", f"/block_documents/{block.save(name)}")["data"]["cluster"]
    assert (saved["walltime"], saved["memory"]) == ("7200s", "1000000000B")
    assert dict(EnsembleCluster.load(name).cluster) == dict(block.cluster)


def test_every_field_is_a_box_with_a_title():
    store, cluster = EnsembleStore.model_json_schema(), EnsembleCluster.model_json_schema()
    boxes = cluster["properties"]["cluster"]["properties"]
    assert all({"title", "type"} <= box.keys() for box in (boxes | store["properties"]).values())
    assert boxes["walltime"]["type"] == "string" and "2h" in boxes["walltime"]["description"]
    assert store["secret_fields"] == ["access_key_id", "secret_access_key", "session_token"]


@pytest.mark.slow
def test_a_run_uses_its_blocks_and_shows_no_secret(api, minio, tmp_path):  # noqa: F811
    file, name = write_study(tmp_path, "Walk", replicates=2), uuid.uuid4().hex
    block = EnsembleStore(
        location=f"s3://{BUCKET}/{name}",
        access_key_id=KEY,
        secret_access_key=SECRET,
        endpoint=minio.endpoint,
    )
    block.save(name)
    EnsembleCluster(cluster={"workers": 1}).save(name)
    assert EnsembleCluster.load(name).applied_to(Study(model="sir")).cluster.workers == 1

    blocks = {"store_block": name, "cluster_block": name}
    flow = study_flow(file, export_to=f"s3://{BUCKET}/{name}/out", **blocks)
    state = flow(return_state=True)

    summary, run_id = state.result(), str(state.state_details.flow_run_id)
    assert summary.store == f"s3://{BUCKET}/{name}/results/walk.zarr"
    with block.credentials():
        results = open_results(summary.store).load()
        out = locate(f"s3://{BUCKET}/{name}/out/{file.stem}")
        files = {key.rpartition("/")[2]: out.get(key) for key in out.volume.sizes(out.name)}
    assert sorted(files) == ["by-time.csv", "members.csv"]
    assert len(files["by-time.csv"].splitlines()) == 1 + 2 * 5
    assert results.position.notnull().all()
    wait_until(lambda: "The results are in" in api.logs(run_id))
    (event,) = wait_until(lambda: api.events(file.stem))
    assert event["event"] == "prefect-ensemble.ensemble.finished"
    report = api.artifact(run_id, "markdown")
    assert "data:image/png" in report["data"]
    assert SECRET not in json.dumps(
        [api.run(run_id), api.logs(run_id), report, event, results.attrs]
    )
