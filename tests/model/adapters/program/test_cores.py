"""Members that use several cores, through MPI or through threads."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from prefect_ensemble import ExternalProgram, Study, simulate
from prefect_ensemble.study.cluster import Cluster
from tests.conftest import require
from tests.model.adapters.program.conftest import script


@pytest.mark.slow
def test_an_mpi_program_gets_a_rank_for_each_core(modflow):
    require(shutil.which("cc"), "a C compiler")
    source, libraries = Path(__file__).with_name("ranks.c"), modflow / "lib"
    flags = [f"-I{modflow / 'include'}", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lmpi"]
    subprocess.run(["cc", "-o", "ranks", source, *flags], check=True)
    model = ExternalProgram(
        ["mpiexec", "-n", "{{ member_cores }}", "./ranks", "{{ last }}"],
        results=["sum.csv"],
        folder=Path.cwd(),
    )
    study = Study(model=model, sweep={"last": [100, 1000]}, cluster={"threads": 2})
    results = simulate(study, workers=2)
    assert results.total.values.tolist() == [5050, 500_500]
    assert (results.ranks.values.tolist(), results.threads.values.tolist()) == ([2, 2], [1, 1])


def test_any_other_program_gets_as_many_threads():
    script("solver", "echo $OMP_NUM_THREADS > out.json")
    model = ExternalProgram(["./solver"], results=["out.json"], outputs=["out"], folder=Path.cwd())
    assert simulate(Study(model=model, cluster={"threads": 3})).out.item() == 3


@pytest.mark.slow
def test_so_does_python_on_a_worker():
    def threads():
        import threadpoolctl

        pools = threadpoolctl.threadpool_info()
        return int(os.environ["OMP_NUM_THREADS"]), min(each["num_threads"] for each in pools)

    results = simulate(Study(model=threads, cluster={"threads": 2}), workers=2)
    assert (results.result_0.item(), results.result_1.item()) == (2, 2)


@pytest.mark.parametrize(("threads", "workers"), [(1, 8), (3, 2), (16, 1)])
def test_fewer_members_run_at_once(threads, workers, monkeypatch):
    monkeypatch.setattr("dask.system.CPU_COUNT", 8)
    assert Cluster(threads=threads).local_workers == workers
    assert Cluster(threads=threads, workers=5).local_workers == 5
