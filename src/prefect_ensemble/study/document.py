"""Study files: YAML and JSON, read within limits and without YAML's surprises."""

import json
import re
from collections import Counter
from collections.abc import Container, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from prefect_ensemble.errors import InputError, suggest
from prefect_ensemble.io.text import decode

MAX_BYTES = 4_000_000
MAX_VALUES = 500_000
MAX_DEPTH = 32
SUFFIXES = (".yaml", ".yml", ".json")
_USE_FILES = "Put long lists in a file of cases, or in an input file."

if TYPE_CHECKING:
    _SafeLoader = yaml.SafeLoader
else:
    _SafeLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_SafeLoader):
    """A loader without YAML 1.1's surprises: 1e-3 as text, 010 as 8, 1:30 as 90 and NO as false."""

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(
                    f"line {key.start_mark.line + 1}: a key must be a name. "
                    "Put text with braces in quotes."
                )
            if key.value in seen:
                raise InputError(
                    f"line {key.start_mark.line + 1}: '{key.value}' is given twice. Keep one."
                )
            seen.add(key.value)
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


class _TextLoader(_Loader):
    """Leaves numbers and truth values as they were typed."""

    yaml_implicit_resolvers: dict[Any, Any] = {}


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]{0,30})",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+|\.inf)|\.nan",
    "merge": r"<<",
}.items():
    for _loader in (_Loader, _TextLoader) if _tag in ("null", "merge") else (_Loader,):
        _loader.add_implicit_resolver(
            f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None
        )


@dataclass(frozen=True)
class Document:
    """A study as it was typed: the text of its file, and the settings that override it."""

    text: str
    is_json: bool
    settings: tuple[str, ...]

    def values(self, study_keys: Container[str], *, as_text: bool = False) -> dict[str, Any]:
        # JSON is YAML, but for tabs as indentation and escaped surrogate pairs.
        values = parse(_json_as_yaml(self.text, as_text) if self.is_json else self.text, as_text)
        if not isinstance(values, dict):
            raise InputError("expected keys with values, starting with one such as `model: sir`.")
        for setting in self.settings:
            apply_setting(values, setting, study_keys, as_text)
        return values


def read_document(file: Path, settings: Iterable[str] = ()) -> Document:
    try:
        with file.open("rb") as stream:
            raw = stream.read(MAX_BYTES + 1)
    except FileNotFoundError:
        nearby = [each.name for each in file.parent.glob("*") if each.suffix in SUFFIXES]
        hint = suggest(file.name, nearby) if nearby else "Make one with: prefect-ensemble init"
        raise InputError(f"there is no such file. {hint}") from None
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}). Give a study file.") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"a study file may have {MAX_BYTES:,} bytes. {_USE_FILES}")
    text = decode(raw).replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    return Document(text, file.suffix.lower() == ".json", tuple(settings))


def parse(text: str, as_text: bool = False) -> Any:
    try:
        _check_size(text)
        return yaml.load(text, _TextLoader if as_text else _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        number = mark.line if mark else 0
        line = [*text.splitlines(), ""][min(number, len(text.splitlines()))]
        hint = (
            "Indent with spaces, not tabs." if "\t" in line else "Check brackets and indentation."
        )
        raise InputError(f"line {number + 1}: {error.problem}. {hint}\n    {line[:100]}") from None
    except yaml.YAMLError:
        raise InputError("this is not plain text. Save the study as YAML or JSON.") from None


def apply_setting(
    document: dict[str, Any], setting: str, study_keys: Container[str], as_text: bool = False
) -> None:
    """Apply `key.subkey=value`. A name that is no key of a study is taken as a parameter's."""
    path, equals, text = setting.partition("=")
    if not equals or not path.strip():
        raise InputError(f"'{setting}' is not a setting. Write key=value, as in clock.stop=20.")
    keys = path.strip().split(".")
    if len(keys) == 1 and keys[0] not in study_keys:
        keys.insert(0, "parameters")
    rival = document.get({"parameters": "sweep", "sweep": "parameters"}.get(keys[0], ""))
    if len(keys) > 1 and isinstance(rival, dict):
        rival.pop(keys[1], None)
    section: Any = document
    for key in keys[:-1]:
        if isinstance(section, dict) and section.get(key) is None:
            section[key] = {}
        section = section[_slot(section, key, setting)]
    section[_slot(section, keys[-1], setting)] = parse(text, as_text)


def _slot(section: object, key: str, setting: str) -> str | int:
    if isinstance(section, dict):
        return key
    if isinstance(section, list) and key.isdecimal() and int(key) < len(section):
        return int(key)
    raise InputError(f"'{setting}': there is no '{key}' to set there. Set the whole value instead.")


def _json_as_yaml(text: str, as_text: bool) -> str:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise InputError(f"'{key}' is given twice. Keep one.")
        return dict(pairs)

    try:
        values = json.loads(text, object_pairs_hook=unique, parse_float=str if as_text else None)
        return json.dumps(values, ensure_ascii=False)
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}: {error.msg}. Check commas and quotes.") from None
    except RecursionError:
        raise InputError(f"values may nest {MAX_DEPTH} deep. Flatten them.") from None


def _check_size(text: str) -> None:
    """Count what aliases would expand to, without expanding them."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    count = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            contains_itself = any(anchor == event.anchor for anchor, _ in opened)
            count += MAX_VALUES + 1 if contains_itself else sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        elif isinstance(event, yaml.ScalarEvent):
            count += 1
        if len(opened) > MAX_DEPTH:
            raise InputError(f"values may nest {MAX_DEPTH} deep. Flatten them.")
        if count > MAX_VALUES:
            raise InputError(
                f"with its aliases expanded this has more than {MAX_VALUES:,} values, which is the "
                f"limit. {_USE_FILES}"
            )
