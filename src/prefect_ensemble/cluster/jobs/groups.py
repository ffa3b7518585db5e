"""Jobs that belong together, such as those of one flow run, for any process to find again."""

from collections.abc import Iterator

from prefect_ensemble.cluster.jobs.job import Job, record_of
from prefect_ensemble.cluster.jobs.record import Record, digest, folder_of
from prefect_ensemble.cluster.jobs.systems.choice import SYSTEMS


def add_to_group(job: Job, group: str) -> None:
    if job.folder:
        record_of(job).link_from(folder_of(job.queue_system) / "by-group" / digest(group) / job.id)


def jobs_of_group(group: str) -> Iterator[Job]:
    for system in SYSTEMS:
        for link in (folder_of(system) / "by-group" / digest(group)).glob("[0-9]*"):
            if record := Record.at(link):
                yield Job(link.name, system, record.folder)
