"""Text parameters get what was typed: YAML reads 1.10 as a number, which prints as 1.1."""

from typing import Any

from prefect_ensemble.study.members import Parameters
from prefect_ensemble.study.study import Study


def with_text_as_typed(study: Study, parameters: Parameters) -> Study:
    """Give each text parameter the characters that the study's file has for it."""
    names = {name for name, variable in parameters.items() if variable.type is str}
    if not names or study._document is None:
        return study
    read, typed = (study._document.values(Study.model_fields, as_text=t) for t in (False, True))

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
