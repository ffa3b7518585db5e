"""Arrays such as Q and q, which are one folder where a file system ignores case, as on macOS."""

import unicodedata
from collections.abc import Iterable

from prefect_ensemble.errors import InputError
from prefect_ensemble.store.place import Place


def case_clash(names: Iterable[str]) -> str | None:
    """Quote the first two names that differ only in case, or return None if none do."""
    seen: dict[str, str] = {}
    for name in sorted(names):
        other = seen.setdefault(unicodedata.normalize("NFKD", name).casefold(), name)
        if other != name:
            return f"'{other}' and '{name}'"
    return None


def refuse_case_clash(place: Place, names: Iterable[str]) -> None:
    if (clash := case_clash(names)) and place.volume.ignores_case():
        raise InputError(
            f"{clash} overwrite each other in {place.location}, whose file system ignores case. "
            "Rename one of them, or use a file system that tells them apart."
        )
