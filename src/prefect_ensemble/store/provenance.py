"""What made a store: its record, the report of it, and writing its files out. Nothing is run."""

import hashlib
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np

from prefect_ensemble.errors import InputError
from prefect_ensemble.format import stored
from prefect_ensemble.io.ranges import parse_ranges, spell_ranges
from prefect_ensemble.redaction.source import redacted_code
from prefect_ensemble.redaction.text import redacted
from prefect_ensemble.store.catalog import Catalog, Version
from prefect_ensemble.store.place import Place
from prefect_ensemble.store.reader import read_member_progress

FORMAT_VERSION = 1
EXPORT_ATTRIBUTE = "provenance"


def report(place: Place, catalog: Catalog, *, source: bool = True) -> dict[str, Any]:
    """Return the record as plain data: without `source`, its files only as their digests.

    A store of the first release has no versions until it next computes.
    """
    progress, changes = read_member_progress(place, catalog), []
    for change in catalog.accepted_changes:
        earlier = change.get("computed_before", f"0-{change['members_before'] - 1}")
        before = parse_ranges(earlier, catalog.members)
        after = np.where(before, progress.last_step > change["steps_before"], progress.has_results)
        changes.append(change | {"computed_before": earlier, "computed_after": spell_ranges(after)})
    return {
        "format": FORMAT_VERSION,
        **redacted(catalog.provenance),
        "fingerprint": stored(catalog.fingerprint),
        "accepted_changes": redacted(changes),
        "versions": [_reported(version, source) for version in versions_of(catalog)],
    }


def _reported(version: Version, source: bool) -> dict[str, Any]:
    # An earlier release found fewer secrets.
    files = {
        name: redacted_code(text) if name.endswith(".py") else text
        for name, text in version.files.items()
    }
    digests = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in files.items()}
    return {**stored(version), "files": files if source else {}, "digests": digests}


def versions_of(catalog: Catalog) -> list[Version]:
    """List a store's versions, and add to the last the files that its model has read."""
    if not (catalog.versions and catalog.watched):
        return catalog.versions
    *earlier, last = catalog.versions
    watched = catalog.watched
    opened = [
        {"name": f"the file {name}", "path": str(watched.path_of(name)), "digest": digest}
        for name, digest in (watched.files | watched.listed).items()
    ]
    return [*earlier, last.model_copy(update={"inputs": last.inputs + opened})]


def extract(catalog: Catalog, folder: Path) -> list[Path]:
    """Write out the latest version's files, and each earlier one's in `version-N`.

    A file that is there already and differs is refused.
    """
    if not catalog.versions:
        raise InputError("This store has no study or code on record, so there is none to extract.")
    folder, files = folder.expanduser().resolve(), dict[Path, str]()
    for number, version in enumerate(catalog.versions, 1):
        home = folder if number == len(catalog.versions) else folder / f"version-{number}"
        files |= {_inside(home, name, folder): text for name, text in version.files.items()}
    try:
        for path, text in files.items():
            if path.exists() and not (path.is_file() and path.read_bytes() == text.encode()):
                raise InputError(f"{path} exists, and differs. Extract into an empty folder.")
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
    except OSError as error:
        raise InputError(
            f"{error.filename} cannot be written ({error.strerror}). Choose another folder."
        ) from None
    return list(files)


def _inside(home: Path, name: str, folder: Path) -> Path:
    """Give a stored file's path, and refuse one whose name or links lead out of `folder`."""
    readings = PurePosixPath(name), PureWindowsPath(name)
    is_plain = name.isprintable() and all(
        each.parts and not each.anchor and ".." not in each.parts for each in readings
    )
    if not (is_plain and (home / name).resolve().is_relative_to(folder)):
        raise InputError(
            f"The store names a file {name!r}, which would lie outside {folder}. Nothing was "
            "extracted. Read it with --json."
        )
    return home / name
