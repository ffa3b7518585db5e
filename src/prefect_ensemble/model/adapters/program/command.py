"""A program's command line and environment, with the code that they name pinned."""

import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from prefect_ensemble.errors import InputError
from prefect_ensemble.format import Fingerprint, Kind, Part
from prefect_ensemble.model.adapters.program.helpers import helpers_in, is_code, with_what_they_use
from prefect_ensemble.model.adapters.workspace.contents import Contents
from prefect_ensemble.model.adapters.workspace.files import PinnedFile
from prefect_ensemble.model.adapters.workspace.templates import Template
from prefect_ensemble.processes.child import THREAD_VARIABLES

# Open MPI 4 and 5 would bind every member to the same first cores, and count a job as one slot.
_OPEN_MPI = {
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


class Command:
    def __init__(
        self,
        words: Sequence[str | Path],
        environment: Mapping[str, Any],
        home: Path,
        contents: Contents,
        results: Collection[str],
    ) -> None:
        self._environment = {name: str(value) for name, value in environment.items()}
        self._executable = PinnedFile.pin(_find_executable(str(words[0]), home))
        self._arguments = [Template.parse(str(w), f"The argument '{w}'") for w in words[1:]]
        plain = [each.text for each in self._arguments if not (each.names or each.text in results)]
        # As the first word does, "./solver" after a launcher names the file beside the model.
        self._beside = {
            word: home / word for word in plain if not contents.has(word) and is_code(home / word)
        }
        linked = (contents.linked(word) for word in plain)
        folders = self._environment.get("PYTHONPATH", "").split(os.pathsep)
        import_path = [Path(each) for each in folders if Path(each).is_absolute()]
        code = [
            self._executable.path,
            *self._beside.values(),
            *(path for path in linked if path and is_code(path)),
            *helpers_in([w for w in plain if not contents.has(w)], home, import_path),
        ]
        found = set(with_what_they_use(code, import_path)) - {Path(os.path.normpath(code[0]))}
        self._helpers = [PinnedFile.pin(path) for path in sorted(found)]

    @property
    def name(self) -> str:
        return self._executable.path.name

    @property
    def names(self) -> set[str]:
        """Those that the arguments use."""
        return {name for argument in self._arguments for name in argument.names}

    @property
    def parts(self) -> Fingerprint:
        """Helpers count by their file's name, so that a project may move."""
        parts = {Part(Kind.PROGRAM, self.name): self._executable.digest}
        for helper in self._helpers:
            part = Part(Kind.HELPER, helper.path.name)
            parts[part] = " ".join(sorted([*parts.get(part, "").split(), helper.digest]))
        return parts

    def words(self, values: Mapping[str, Any], folder: Path) -> list[str]:
        beside = {word: path for word, path in self._beside.items() if not (folder / word).exists()}
        arguments = (beside.get(each.text) or each.fill(values) for each in self._arguments)
        return list(map(str, (self._executable.path, *arguments)))

    def check(self) -> None:
        for file in (self._executable, *self._helpers):
            file.checked()

    def environment(self, cores: int) -> dict[str, str]:
        """Return the command's environment variables.

        A command that divides its cores itself, as among MPI's ranks, gets one thread in each.
        """
        threads = 1 if "member_cores" in self.names else cores
        shares = dict.fromkeys(THREAD_VARIABLES if cores > 1 else (), str(threads))
        unbound = {name: os.environ.get(name, each) for name, each in _OPEN_MPI.items()}
        return unbound | shares | self._environment

    def data_files(self, words: list[str]) -> list[Path]:
        """Return the paths of data outside the member's folder that the command names.

        They may stand among these words or in its environment.
        """
        texts = [*words[1:], *self._environment.values()]
        paths = {Path(each) for text in texts for each in (text, text.partition("=")[2])}
        return sorted({p for p in paths if p.is_absolute()} - {each.path for each in self._helpers})


def _find_executable(name: str, folder: Path) -> Path:
    beside = folder / Path(name).expanduser()
    if os.sep not in name and (found := shutil.which(name)):
        return Path(found).absolute()
    if not beside.is_file():
        also = "" if os.sep in name else ", nor one of that name on the PATH"
        raise InputError(f"There is no program {beside}{also}. Build it, or correct the command.")
    if not os.access(beside, os.X_OK):
        raise InputError(f"{beside} is not executable. Run chmod +x on it.")
    return beside
