"""What each member's folder starts with: copies, links and filled templates."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from prefect_ensemble.errors import InputError
from prefect_ensemble.format import Fingerprint, Kind, Part
from prefect_ensemble.io.digests import digest
from prefect_ensemble.model.adapters.workspace.files import (
    Files,
    PinnedFile,
    by_name,
    unreadable,
    walk,
)
from prefect_ensemble.model.adapters.workspace.templates import Template


class Contents:
    def __init__(self, home: Path, templates: Files, files: Files, links: Files = ()) -> None:
        """Relative paths start at `home`."""
        self._template_paths = by_name(home, templates)
        self.templates = {name: _read_template(path) for name, path in self._template_paths.items()}
        self._files: dict[str, PinnedFile] = {}
        self._folders: list[Path] = []
        for name, top in by_name(home, files, suffixes=()).items():
            for path in walk(top):
                inside = Path(name, path.relative_to(top))
                if path.is_dir():
                    self._folders.append(inside)
                else:
                    self._files[inside.as_posix()] = PinnedFile.pin(path)
        self._links = by_name(home, links, suffixes=())
        self._linked = {
            name: [PinnedFile.pin(path) for path in walk(top) if not path.is_dir()]
            for name, top in self._links.items()
        }
        written = [*map(Path, [*self.templates, *self._files]), *self._folders]
        for own in (*written, *(Path(name).parent for name in self._links)):
            self.require_unlinked(own)

    @property
    def parts(self) -> Fingerprint:
        parts = {Part(Kind.FILE, name): each.digest for name, each in self._files.items()}
        for name, template in self.templates.items():
            parts[Part(Kind.TEMPLATE, name)] = digest(_encoded(template.text))
        for name, files in self._linked.items():
            inside = [(str(f.path.relative_to(self._links[name])), f.digest) for f in files]
            parts[Part(Kind.FILE, name)] = digest(json.dumps(inside))
        return parts

    @property
    def names(self) -> set[str]:
        """Those that the templates use."""
        return {name for template in self.templates.values() for name in template.names}

    @property
    def texts(self) -> dict[Path, str]:
        """Each template's text, by its own path."""
        return {path: self.templates[name].text for name, path in self._template_paths.items()}

    def has(self, name: str) -> bool:
        """Tell whether a member's folder starts with a file of this name."""
        own = {*self._files, *map(_normal, self.templates)}
        return _normal(name) in own or self.linked(name) is not None

    def linked(self, name: str | Path) -> Path | None:
        """Return where a name in the member's folder leads, if it is a link or lies below one."""
        for link, target in self._links.items():
            if Path(name).is_relative_to(link):
                return target / Path(name).relative_to(link)
        return None

    def require_unlinked(self, name: str | Path) -> None:
        if shared := self.linked(name):
            raise InputError(
                f"Each member would write '{name}' into {shared}, which all share through links. "
                "Give the link another name, or list that folder under files."
            )

    def place(self, folder: Path, values: Mapping[str, Any]) -> None:
        """Fill an empty folder."""
        parents = (Path(name).parent for name in (*self._files, *self.templates, *self._links))
        for inside in {*self._folders, *parents}:
            (folder / inside).mkdir(parents=True, exist_ok=True)
        for name, file in self._files.items():
            # A copy, not a link: programs write to their inputs.
            shutil.copy(file.checked(), folder / name)
        for name, template in self.templates.items():
            (folder / name).unlink(missing_ok=True)
            (folder / name).write_bytes(_encoded(template.fill(values)))
        self.check_links()
        for name, target in self._links.items():
            (folder / name).symlink_to(target)

    def check_links(self) -> None:
        for files in self._linked.values():
            for file in files:
                file.checked()


def _normal(name: str) -> str:
    return Path(name).as_posix()


def _read_template(path: Path) -> Template:
    try:
        return Template.parse(path.read_bytes().decode(errors="surrogateescape"), str(path))
    except OSError as error:
        raise unreadable(path, error) from None


def _encoded(text: str) -> bytes:
    """Bytes of a template that were not UTF-8 come back as they were."""
    return text.encode(errors="surrogateescape")
