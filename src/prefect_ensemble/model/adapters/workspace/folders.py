"""A folder for each member, with its templates filled in and its files copied."""

import functools
import json
import shutil
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.format import Fingerprint, Kind, Part
from prefect_ensemble.io.digests import digest, file_digest
from prefect_ensemble.model.adapters.adapter import listed, parameter_from
from prefect_ensemble.model.context import Context
from prefect_ensemble.model.variables import REQUIRED, Variable
from prefect_ensemble.processes.scratch import process_folder

Files = Sequence[str | Path] | Mapping[str, str | Path]
"""Paths, or a mapping from the name in the member's folder to the path."""

SUPPLIED: dict[str, Callable[[Context], Any]] = {
    "member_seed": lambda ctx: int(ctx.rng.integers(1, 2**31)),
    "clock_start": lambda ctx: ctx.time,
    "clock_step": lambda ctx: ctx.dt,
    "clock_stop": lambda ctx: ctx.clock[-1:].tolist()[0],
}
"""What a template may use besides the parameters."""
_TEMPLATE_SUFFIXES = (".j2", ".jinja", ".template")


@dataclass(frozen=True)
class Template:
    """Its text travels with the model, so an edit during a run cannot reach any member."""

    text: str
    names: frozenset[str]

    @classmethod
    def parse(cls, text: str, source: str) -> "Template":
        import jinja2.meta

        try:
            _compiled(text)
            tree = _environment("\n").parse(text)
        except jinja2.TemplateSyntaxError as error:
            raise InputError(
                f"{source}, line {error.lineno}: {error.message}. Write a parameter as "
                "{{ name }}, and put literal braces between {% raw %} and {% endraw %}."
            ) from None
        return cls(text, frozenset(jinja2.meta.find_undeclared_variables(tree)))

    def fill(self, values: Mapping[str, Any]) -> str:
        return str(_compiled(self.text).render(values))


@dataclass(frozen=True)
class PinnedFile:
    """A file that may be too large to travel, with the content that set-up found."""

    path: Path
    digest: str

    @classmethod
    def pin(cls, path: Path) -> "PinnedFile":
        try:
            return cls(path, file_digest(path))
        except OSError as error:
            raise _unreadable(path, error) from None

    def checked(self) -> Path:
        if file_digest(self.path) != self.digest:
            raise RuntimeError(f"{self.path} was changed after the run began. Restore it.")
        return self.path


class Workspace:
    def __init__(
        self, folder: Path, templates: Files, files: Files, keep_in: str | Path | None
    ) -> None:
        self._keep_in = None if keep_in is None else folder / Path(keep_in).expanduser()
        self.templates = {
            name: _read_template(path) for name, path in by_name(folder, templates).items()
        }
        self._files: dict[str, PinnedFile] = {}
        for name, path in by_name(folder, files, suffixes=()).items():
            inside = sorted(path.rglob("*")) if path.is_dir() else [path]
            for file in (each for each in inside if not each.is_dir()):
                self._files[Path(name, file.relative_to(path)).as_posix()] = PinnedFile.pin(file)

    @property
    def parts(self) -> Fingerprint:
        texts = {name: digest(_encoded(each.text)) for name, each in self.templates.items()}
        return {Part(Kind.TEMPLATE, name): each for name, each in texts.items()} | {
            Part(Kind.FILE, name): each.digest for name, each in self._files.items()
        }

    @property
    def names(self) -> set[str]:
        return {name for template in self.templates.values() for name in template.names}

    @property
    def is_kept(self) -> bool:
        return self._keep_in is not None

    def create(self, values: Mapping[str, Any]) -> Path:
        folder = self._new_folder(values)
        try:
            for name, file in self._files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                # A copy, not a link: programs write to their inputs.
                shutil.copy(file.checked(), folder / name)
            for name, template in self.templates.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(_encoded(template.fill(values)))
        except BaseException:
            self.release(folder)
            raise
        return folder

    def release(self, folder: Path) -> None:
        if not self.is_kept:
            shutil.rmtree(folder, ignore_errors=True)

    def _new_folder(self, values: Mapping[str, Any]) -> Path:
        if self._keep_in is None:
            return Path(tempfile.mkdtemp(prefix="member-", dir=process_folder()))
        text = json.dumps(values, indent=1, sort_keys=True, default=str)
        # Named by its values, so that another attempt replaces it and finds no stale result.
        folder = self._keep_in / f"member-{digest(text)[:16]}"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / "member.json").write_text(text)
        return folder


def template_parameters(
    used: Collection[str], declared: Mapping[str, Any]
) -> dict[str, tuple[Variable, Any]]:
    """Every name that a template uses is a parameter; `declared` gives defaults and bounds."""
    names = sorted(set(used) - SUPPLIED.keys())
    for name in declared:
        if name not in names:
            raise InputError(
                f"The parameter '{name}' is in no template, so it would have no effect. Write "
                f"{{{{ {name} }}}} where it belongs, or remove it. {suggest(name, names)}"
            )
    return {name: parameter_from(declared.get(name, REQUIRED)) for name in [*declared, *names]}


def template_values(
    parameters: Mapping[str, Any], used: Collection[str], ctx: Context
) -> dict[str, Any]:
    # NumPy would print a long array with an ellipsis, and to eight digits.
    values = {
        name: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        for name, value in parameters.items()
    }
    # The seed is always there, as it tells the folders of replicates apart.
    wanted = [name for name in SUPPLIED if name in used or name == "member_seed"]
    return values | {name: SUPPLIED[name](ctx) for name in wanted}


def inside_folder(name: str | Path) -> str:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise InputError(f"'{name}' is outside the member's folder. Give a path within it.")
    return str(name)


def by_name(
    folder: Path, files: Files, suffixes: tuple[str, ...] = _TEMPLATE_SUFFIXES
) -> dict[str, Path]:
    """Each file's path, by its name in the member's folder."""
    if not isinstance(files, Mapping):
        paths = [Path(each) for each in listed(files)]
        names = [path.stem if path.suffix in suffixes else path.name for path in paths]
        if len(set(names)) < len(names):
            raise InputError(
                f"Two of {', '.join(map(str, paths))} would have one name in the member's folder. "
                "Give a mapping from each name to its path."
            )
        files = dict(zip(names, paths, strict=True))
    return {inside_folder(name): folder / Path(path).expanduser() for name, path in files.items()}


def _read_template(path: Path) -> Template:
    try:
        return Template.parse(path.read_bytes().decode(errors="surrogateescape"), str(path))
    except OSError as error:
        raise _unreadable(path, error) from None


def _encoded(text: str) -> bytes:
    """Bytes of a template that were not UTF-8 come back as they were."""
    return text.encode(errors="surrogateescape")


def _unreadable(path: Path, error: OSError) -> InputError:
    return InputError(
        f"Cannot read {path} ({error.strerror}). Relative paths start at the model's file."
    )


@functools.lru_cache(256)
def _compiled(text: str) -> Any:
    return _environment("\r\n" if "\r\n" in text else "\n").from_string(text)


@functools.cache
def _environment(newline: Any) -> Any:
    import jinja2

    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, keep_trailing_newline=True, newline_sequence=newline
    )
    # A parameter may well be called `range`, and would then be taken for Jinja's function.
    environment.globals.clear()
    return environment
