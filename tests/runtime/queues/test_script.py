"""The `cluster` section, and the jobs that it asks for. No queue system is needed."""

import itertools
import json
import re
import shlex
import subprocess

import dask.config
import dask_jobqueue  # noqa: F401  (its defaults must be loaded before a test overrides one)
import pytest
import yaml

from prefect_ensemble import Study
from prefect_ensemble.errors import InputError
from prefect_ensemble.runtime.queues.pool import QueuePool, jobs_wanted
from prefect_ensemble.runtime.queues.script import example_script
from prefect_ensemble.study.cluster import Cluster
from tests.conftest import ROOT
from tests.runtime.support import COMMAND, Walks

MANUAL = (ROOT / "docs/guides/clusters.md").read_text(encoding="utf-8")
SECTIONS = [
    yaml.safe_load(text)["cluster"] for text in re.findall(r"(?s)```yaml\n(.*?)```", MANUAL)
]
SLURM = {"queue_system": "slurm"}


def directives(script):
    return [line for line in script.splitlines() if line.startswith(("#SBATCH", "#$"))]


@pytest.mark.slow
def test_plan_prints_the_manuals_job_script(tmp_path):
    section = next(each for each in SECTIONS if "walltime" in each)
    walks = Walks(tmp_path, section)
    walks.release()
    printed = subprocess.run([*COMMAND, "plan", walks.file], capture_output=True, text=True)
    assert directives(printed.stdout) == directives(MANUAL), printed.stderr
    assert f"--leave-after {4 * 3600 - 300}" in printed.stdout
    assert not (tmp_path / "worker-logs").exists()


@pytest.mark.parametrize("section", SECTIONS)
def test_the_manuals_sections_are_accepted_also_with_every_key_spelt_out(section):
    cluster = Study(model="sir", cluster=section).cluster
    assert Cluster(**json.loads(cluster.model_dump_json())) == cluster


def test_grid_engine_is_asked_for_slots_and_for_memory_by_the_slot():
    keys = {"cores": 4, "memory": "8GiB", "memory_resource": "h_vmem", "walltime": "1-02:03:04"}
    script = example_script(Cluster(queue_system="sge", account="rivers", **keys))
    wanted = {"#$ -pe smp 4", "#$ -l h_vmem=2048M", "#$ -l h_rt=26:03:04", "#$ -P rivers"}
    assert wanted <= set(directives(script))


@pytest.mark.parametrize("system", ["sge", "slurm"])
def test_without_a_walltime_the_queues_own_limit_holds(system):
    assert not re.search(r"h_rt| -t |--leave-after", example_script(Cluster(queue_system=system)))


def test_a_sites_jobqueue_settings_are_kept():
    site = {"job-script-prologue": ["module load gdal"], "job-extra-directives": ["--qos=low"]}
    with dask.config.set({f"jobqueue.slurm.{key}": value for key, value in site.items()}):
        lines = example_script(Cluster(**SLURM, directives=["--nice=5"])).splitlines()
    assert {"module load gdal", "#SBATCH --qos=low", "#SBATCH --nice=5"} <= set(lines)


def test_a_folders_name_stays_text():
    folder = "/logs/it's $HOME; `x`"
    command = example_script(Cluster(**SLURM, log_folder=folder)).splitlines()[-1]
    assert f"{folder}/KEY" in shlex.split(command)


def test_a_folder_that_grid_engine_would_misread_is_refused(tmp_path):
    spec = Cluster(queue_system="sge", log_folder=tmp_path / "a,b")
    with pytest.raises(InputError, match="Set another log_folder"), QueuePool(spec, "", ""):
        pass


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"cores": 2}, "cores is for jobs. Add queue_system"),
        ({"address": "tcp://a:1", "workers": 2}, "Remove workers or address"),
        ({"address": "tcp://a:1", "tls": {"ca_file": "a", "cert": "b"}}, "tls://host:port"),
        (SLURM | {"workers": 2, "adapt": {"maximum": 3}}, "either workers or adapt"),
        (SLURM | {"adapt": {"minimum": 4, "maximum": 3}}, "minimum is above maximum"),
        (SLURM | {"memory": 4}, "4 bytes cannot hold a worker"),
        (SLURM | {"threads": 2}, "Set cores: 2"),
        (SLURM | {"parallel_environment": "mpi"}, "Grid Engine only"),
        (SLURM | {"queue": "short\necho"}, "queue: .* is not allowed"),
        (SLURM | {"account": "a b"}, "account: .* is not allowed"),
        (SLURM | {"host": "a;b"}, "host: .* is not allowed"),
        (SLURM | {"directives": ["--nice=5\necho"]}, "directives.0: .* is not allowed"),
        (SLURM | {"log_folder": "a\n#SBATCH --hold"}, "log_folder: .* is not allowed"),
    ],
)
def test_refusals(section, message):
    with pytest.raises(InputError, match=message):
        Study(model="sir", cluster=section)


@pytest.mark.parametrize(
    ("keys", "demands", "jobs"),
    [
        ({"workers": 5}, [100, 1, 0], [5, 5, 5]),
        ({"workers": 5, "cores": 4}, [9, 1], [3, 3]),
        ({"adapt": {"maximum": 5}, "cores": 4, "threads": 2}, [100, 3, 0], [5, 2, 0]),
        ({"adapt": {"minimum": 2, "maximum": 5}}, [3, 1, 4], [3, 2, 4]),
    ],
)
def test_the_number_of_jobs_follows_the_work(keys, demands, jobs):
    spec = Cluster(**SLURM, **keys)
    counts = itertools.accumulate(
        demands, lambda so_far, n: jobs_wanted(spec, n, so_far), initial=0
    )
    assert list(counts)[1:] == jobs
