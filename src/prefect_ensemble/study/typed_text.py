"""Text parameters get what was typed: YAML reads 1.10 as a number, which prints as 1.1."""

from collections.abc import Mapping
from typing import Any

from prefect_ensemble.errors import InputError
from prefect_ensemble.model.variables import Variable
from prefect_ensemble.study.notation import listed
from prefect_ensemble.study.ranges.section import Ranged
from prefect_ensemble.study.study import Study

_SECTIONS_WITH_RANGES = ("sample", "calibrate", "sensitivity", "posterior")


def with_text_as_typed(study: Study, parameters: Mapping[str, Variable]) -> Study:
    """Give each text parameter the characters that the study's file has for it."""
    names, read, typed = _both_readings(study, parameters)
    if not names:
        return study

    def respelled(given: Any, as_read: Any, as_typed: Any) -> Any:
        """Replace only values that are still the file's, as a form may have set others."""
        if isinstance(given, list) and isinstance(as_read, list) and len(given) == len(as_read):
            return list(map(respelled, given, as_read, as_typed))
        if isinstance(given, dict) and isinstance(as_read, dict):
            return given | {
                name: as_typed[name]
                for name in names & given.keys() & as_read.keys()
                if repr(given[name]) == repr(as_read[name]) and not isinstance(given[name], dict)
            }
        return given

    return study.replace(
        **{
            key: respelled(getattr(study, key), read.get(key), typed.get(key))
            for key in ("parameters", "sweep", "cases")
        }
    )


def with_choices_as_typed(
    section: Ranged, study: Study, parameters: Mapping[str, Variable]
) -> Ranged:
    """Do the same for the options of a `choice` among a section's ranges."""
    names, read, typed = _both_readings(study, parameters)
    choices = {
        name: typed[key]["ranges"][name]
        for key in _SECTIONS_WITH_RANGES
        if isinstance(getattr(study, key), type(section)) and read.get(key)
        for name in names & read[key]["ranges"].keys()
        if repr(read[key]["ranges"][name]) == repr(section.ranges.get(name))
    }
    return section.model_copy(update={"ranges": section.ranges | choices}) if choices else section


def refuse_respelled_reruns(study: Study, parameters: Mapping[str, Variable]) -> None:
    """Refuse a text that a rerun would get otherwise than it was typed."""
    names, read, typed = _both_readings(study, parameters)
    reruns = [each.rerun.parameters for each in study.validation if each.rerun]
    for as_read, as_typed in zip(_rerun_values(read), _rerun_values(typed), strict=True):
        for name in sorted(names & as_read.keys()):
            value = as_read[name]
            is_in_use = any(repr(each.get(name)) == repr(value) for each in reruns)
            if is_in_use and isinstance(value, int | float) and str(value) != str(as_typed[name]):
                raise InputError(
                    f"'{name}' is text, but {as_typed[name]} would become {value}.",
                    remedy="Put it in quotes.",
                )


def _rerun_values(document: dict[str, Any]) -> list[dict[str, Any]]:
    sets: Any = listed(document.get("validation") or [])
    return [(each.get("rerun") or {}).get("parameters") or {} for each in sets]


def _both_readings(
    study: Study, parameters: Mapping[str, Variable]
) -> tuple[set[str], dict[str, Any], dict[str, Any]]:
    """Give the names of the text parameters, and the study's file with numbers and with text."""
    names = {name for name, variable in parameters.items() if variable.type is str}
    if not names or study._document is None:
        return set(), {}, {}
    read, typed = (study._document.values(Study.model_fields, as_text=t) for t in (False, True))
    return names, read, typed
