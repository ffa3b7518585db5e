"""Arguments that several commands share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from prefect_ensemble.errors import InputError

if TYPE_CHECKING:
    from prefect_ensemble.store.place import Place
    from prefect_ensemble.study.study import Study


def add_study(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", help="the study: a YAML or JSON file")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override the file, as in clock.stop=20, sweep.rate=[1,2] or rate=0.5",
    )
    parser.add_argument("--store", metavar="PATH", help="use this store in place of the study's")


def add_store(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", help="a store's path or URL, or the study that names it")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def add_where(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="take only the members with this parameter value or status; repeat a name for "
        "several values",
    )


def add_spread(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--quantiles", metavar="0.05,0.95", help="give these exact quantiles over the members")
    add("--exceeds", metavar="X,Y", help="give the share of the members above each of these values")
    add(
        "--with-error",
        action="store_true",
        help="add the observations' error to the members, for those quantiles and shares",
    )


def split_names(*texts: str) -> list[str]:
    return [name.strip() for text in texts if text for name in text.split(",")]


def read_where(arguments: argparse.Namespace) -> dict[str, list[str]]:
    conditions: dict[str, list[str]] = {}
    for text in arguments.where:
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"--where {text} has no value. Write as in --where beta=0.3.")
        conditions.setdefault(name.strip(), []).append(value)
    return conditions


def is_study_file(text: str) -> bool:
    from prefect_ensemble.study.document import SUFFIXES

    return Path(text).suffix.lower() in SUFFIXES and not Path(text).is_dir()


def read_store(arguments: argparse.Namespace) -> "Place":
    from prefect_ensemble.store.place import locate

    if "://" in arguments.store or not is_study_file(arguments.store):
        return locate(arguments.store)
    from prefect_ensemble.engine.planning.destination import place_of
    from prefect_ensemble.study.study import Study

    return place_of(Study.from_file(arguments.store))


def read_study(arguments: argparse.Namespace) -> "Study":
    from prefect_ensemble.study.dating import filled
    from prefect_ensemble.study.study import Study

    study = filled(Study.from_file(arguments.study, arguments.set))
    if arguments.store is None:
        return study
    # Unlike a path in the file, one that was typed starts at the working folder.
    is_url = "://" in arguments.store
    return study.replace(
        store=arguments.store if is_url else Path(arguments.store).expanduser().absolute()
    )
