"""Recording what a run is made with: the study, the code, the inputs and the software."""

import contextlib
import datetime
import functools
import hashlib
import importlib.metadata
import importlib.util
import inspect
import os
import platform
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pydantic import BaseModel

from prefect_ensemble._compat.python import parsing
from prefect_ensemble.engine.planning.revision import Revision
from prefect_ensemble.format import Kind
from prefect_ensemble.io.ranges import parse_ranges, spell_ranges
from prefect_ensemble.redaction.source import redacted_code
from prefect_ensemble.redaction.text import redacted
from prefect_ensemble.store.catalog import Catalog, Version
from prefect_ensemble.store.place import Place, in_memory
from prefect_ensemble.store.provenance import versions_of
from prefect_ensemble.store.reader import read_member_progress
from prefect_ensemble.study.document import Document
from prefect_ensemble.study.experiment import Experiment
from prefect_ensemble.study.notation import plain
from prefect_ensemble.study.study import Study

MOST_VALUES = 10_000
"""A longer list or array in a study is recorded by its length."""
_EARLIER, _MOST_EARLIER = "earlier-studies/", 10
_PACKAGES = ("prefect-ensemble", "numpy", "scipy", "pandas", "xarray", "zarr", "numba", "prefect")
_FILES = (
    *(Kind.INPUT, Kind.PARAMETER, Kind.ORIGIN),
    *(Kind.PROGRAM, Kind.HELPER, Kind.TEMPLATE, Kind.FILE),
)
_LONGEST_TEMPLATE = 1_000_000


def with_provenance(revision: Revision, experiment: Experiment, place: Place) -> Catalog:
    """What the store is to become. A run with nothing to do leaves the record as it is."""
    before, after = revision.before, revision.after
    if experiment.is_scratch:
        return after
    if before and (before.runs, before.accepted_changes) == (after.runs, after.accepted_changes):
        return after
    now, versions = _version(experiment, after, place), list(after.versions)
    if versions and versions[-1].accepted_changes == now.accepted_changes:
        now = _continuing(versions.pop(), now, is_narrower=revision.selected is not None)
    elif before:
        versions = versions_of(before)
    changes = _with_members(revision, before, place) if before else []
    return after.but(versions=[*versions, now], accepted_changes=changes)


def _with_members(revision: Revision, before: Catalog, place: Place) -> list[dict[str, Any]]:
    """Each accepted change with the members that still have results from before it."""
    kept = ~revision.rewound(0)[: before.members]
    changes = []
    for number, change in enumerate(revision.after.accepted_changes):
        if number < len(before.accepted_changes):
            everyone = f"0-{change['members_before'] - 1}"
            members = parse_ranges(change.get("computed_before", everyone), before.members)
        else:
            members = read_member_progress(place, before).has_results
        changes.append(change | {"computed_before": spell_ranges(members & kept)})
    return changes


def _continuing(last: Version, now: Version, is_narrower: bool) -> Version:
    """A study that leaves members out does not explain them, so the one before it stays."""
    earlier = {name: text for name, text in last.files.items() if name.startswith(_EARLIER)}
    former = last.files.get(last.study, "")
    if is_narrower and len(earlier) < _MOST_EARLIER and former != now.files[now.study]:
        earlier[f"{_EARLIER}{len(earlier) + 1}-{Path(last.study).name}"] = former
    return now.model_copy(update={"files": now.files | earlier})


def _version(experiment: Experiment, catalog: Catalog, place: Place) -> Version:
    study, code = experiment.study, experiment.loaded.code
    sources = {
        Path(each.path).resolve(): importlib.util.decode_source(each.text)
        for each in code.modules.values()
        if Path(each.path).exists()
    }
    sources = dict(_scripts(experiment)) | sources
    study_file = study.folder.resolve() / (study.file.name if study.file else "study.yaml")
    text, is_json = _study_text(study)
    study_file = (
        study_file if is_json or study_file.suffix != ".json" else study_file.with_suffix(".yaml")
    )
    files = {study_file: text} | {path: redacted_code(each) for path, each in sources.items()}
    files = dict(_templates(experiment)) | files
    root = os.path.commonpath([path.parent for path in files])
    versions = {p.name: each for p, each in catalog.fingerprint.items() if p.kind is Kind.VERSION}
    is_kept = place.location != in_memory().location
    return Version(
        when=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        accepted_changes=len(catalog.accepted_changes),
        study=study_file.relative_to(root).as_posix(),
        files={path.relative_to(root).as_posix(): each for path, each in files.items()},
        inputs=redacted(list(_inputs(study, catalog))),
        git=_git(next(iter(sources), study_file).parent) if is_kept else {},
        python=platform.python_version(),
        platform=f"{platform.system()} {platform.machine()}",
        packages=_packages() | versions,
    )


def _templates(experiment: Experiment) -> Iterator[tuple[Path, str]]:
    """Those of a program or a BMI model, which say where each parameter goes."""
    for path, text in getattr(experiment.model.processes.get(""), "_texts", {}).items():
        with contextlib.suppress(UnicodeEncodeError):  # the record is JSON
            if len(text.encode()) <= _LONGEST_TEMPLATE:
                yield path.parent.resolve() / path.name, redacted(text)


def _scripts(experiment: Experiment) -> Iterator[tuple[Path, str]]:
    """A model in a script or a notebook has no module of its own."""
    loaded, cells = experiment.loaded, []
    own: list[Any] = [*loaded.model.processes.values(), getattr(loaded.adapter, "function", None)]
    own += getattr(loaded.model.processes.get(""), "_functions", ())
    for each in [each for each in own if getattr(each, "__module__", "") == "__main__"]:
        # Python finds a notebook's class only through its methods.
        for part in [each, *filter(inspect.isfunction, vars(each).values())]:
            with contextlib.suppress(OSError, TypeError):
                if (file := Path(inspect.getfile(part))).is_file():
                    yield file.resolve(), importlib.util.decode_source(file.read_bytes())
                else:
                    with parsing():
                        cells.append("".join(inspect.findsource(part)[0]))
    if cells:
        yield experiment.study.folder.resolve() / "notebook.py", "\n\n".join(dict.fromkeys(cells))


def _study_text(study: Study) -> tuple[str, bool]:
    """The file as it was typed, if that is all of the study and holds no secret; and if JSON."""
    values, typed = _as_data(study), study._document
    if typed and redacted(values) == values and redacted(typed.text) == typed.text:
        with contextlib.suppress(ValueError):
            alone = Document(typed.text, typed.is_json, ()).values(Study.model_fields)
            if _as_data(Study(**alone)) == values:
                return typed.text, typed.is_json
    return yaml.safe_dump(redacted(values), sort_keys=False, default_flow_style=None), False


def _count(value: Any) -> int:
    """Count a list's entries, or the elements of the largest array in each, as cases may hold."""
    if isinstance(value, np.ndarray):
        return value.size
    if isinstance(value, Mapping):
        return max(map(_count, value.values()), default=1)
    if isinstance(value, list | tuple | range):
        return len(value) * max(_count(value[0]), 1) if len(value) else 0
    return 1


def _as_data(value: Any) -> Any:
    if isinstance(value, BaseModel):
        given = {
            field.alias or name: (_as_data(getattr(value, name)), field.default)
            for name, field in type(value).model_fields.items()
            if name in value.model_fields_set
        }
        return {key: each for key, (each, default) in given.items() if each != _as_data(default)}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping):
        return {str(key): _as_data(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range | np.ndarray):
        if (count := _count(value)) > MOST_VALUES:
            return f"<{count} values>"
        return (
            _as_data(value.tolist())
            if isinstance(value, np.ndarray)
            else list(map(_as_data, value))
        )
    if type(value) in (str, int, float, bool, type(None)):
        return value
    if isinstance(value, os.PathLike | datetime.date | datetime.timedelta | complex):
        return str(plain(value))
    # Not its repr, which could hold anything.
    return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"


def _inputs(study: Study, catalog: Catalog) -> Iterator[dict[str, str]]:
    """An input's digest is of the values used. That of cases or observations is of the file."""
    for part, digest in catalog.fingerprint.items():
        if part.kind in _FILES:
            given = study.parameters.get(part.name)
            path = given.get("file", given.get("graph")) if isinstance(given, Mapping) else None
            path = study.start_from.store if study.start_from and part.kind is Kind.ORIGIN else path
            where = study.locate(os.fspath(path)) if isinstance(path, str | os.PathLike) else ""
            yield {"name": part.kind.value + part.name, "path": where, "digest": digest}
    tables = {"the cases": study.cases} | {f"the set {s.name}": s.file for s in study.validation}
    for name, table in tables.items():
        if isinstance(table, str | os.PathLike):
            where, digest = study.locate(os.fspath(table)), ""
            with contextlib.suppress(OSError), Path(where).open("rb") as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()
            yield {"name": name, "path": where, "digest": digest}


def _git(folder: Path) -> dict[str, str | bool]:
    """No remote is recorded, as its address may hold a token."""
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "status", "--branch"]
    try:
        lines = subprocess.check_output(
            [*command, "--porcelain=v2", "--untracked-files=no"],
            cwd=folder,
            stderr=subprocess.DEVNULL,
            timeout=10,
        ).splitlines()
    except (OSError, subprocess.SubprocessError):
        return {}
    commit = lines[0].removeprefix(b"# branch.oid ").decode()
    return {"commit": commit, "dirty": any(not line.startswith(b"#") for line in lines)}


@functools.cache
def _packages() -> dict[str, str]:
    found = {}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found
