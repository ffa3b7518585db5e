"""The JSON Schema of a study's file, for editors and for the manual's page of keys.

It describes what people type, which is more than the fields' types say. It is a help in writing a
study, and never what accepts or refuses one.
"""

from collections.abc import Mapping
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema
from pydantic_core import core_schema

from prefect_ensemble.graph.options import ReadOptions, RedisOptions
from prefect_ensemble.io.tables.options import TableFormat
from prefect_ensemble.study.cases import CasesStore
from prefect_ensemble.study.inputs.case_table import CasesFile
from prefect_ensemble.study.inputs.spec import InputSpec
from prefect_ensemble.study.notation import SPACINGS, listed
from prefect_ensemble.study.observations.errors import FORMS_OF_ERROR, KINDS_OF_ERROR
from prefect_ensemble.study.ranges.distributions import CORRELATION, DISTRIBUTIONS, TRUNCATIONS
from prefect_ensemble.study.study import Study

Schema = dict[str, Any]

# An editor takes 1.5D3, 10_000 and 1/3 for text, and some take 1e-3 for that too.
_NUMBER = {
    "type": ["number", "string"],
    "pattern": r"^[-+\u2212]?[\d_.]+([eEdD][-+]?\d+)?(/[\d.]+)?$",
    "patternErrorMessage": "Expected a number.",
}
_LIMITS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


class _AsTyped(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> Schema:
        """Rename the limits that pydantic leaves under its own names after a validator."""
        return {_LIMITS.get(key, key): each for key, each in super().generate_inner(schema).items()}

    def int_schema(self, schema: core_schema.IntSchema) -> Schema:
        return super().int_schema(schema) | _NUMBER | {"type": ["integer", "string"]}

    def float_schema(self, schema: core_schema.FloatSchema) -> Schema:
        return super().float_schema(schema) | _NUMBER

    def str_schema(self, schema: core_schema.StringSchema) -> Schema:
        text = super().str_schema(schema)
        # An editor's \w is ASCII alone, so it would refuse names that are fine.
        text.pop("pattern", None)
        return (
            text | {"type": ["string", "number"]} if schema.get("coerce_numbers_to_str") else text
        )

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> Schema:
        strict = super().function_before_schema(schema)
        if schema["function"]["function"] is listed:
            return {"anyOf": [strict, strict["items"]]}
        return strict

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Schema:
        """Allow null for every optional key, as one with nothing after it counts as absent."""
        key = super().default_schema(schema)
        default = key.pop("default", None)
        is_told = default not in (None, []) and not isinstance(default, dict)
        return self.get_flattened_anyof([key, {"type": "null"}]) | (
            {"default": default} if is_told else {}
        )

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def study_schema() -> Schema:
    models = Study, InputSpec, CasesFile, CasesStore, TableFormat, ReadOptions, RedisOptions
    _, generated = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_AsTyped
    )
    sections = generated["$defs"]
    sections |= {
        "Spacing": _spacing(),
        "Distribution": _distribution(),
        "ErrorModel": _error(sections["ErrorModel"]["description"]),
        "Graph": _graph(sections.pop("ReadOptions"), sections.pop("RedisOptions")),
    }
    _describe_open_values(sections)
    for section in sections.values():
        section.pop("title", None)  # the name of a class, which an editor would show
    for refused in ("variable", "fill"):
        del sections["ValidationSet"]["properties"][refused]
    study = sections.pop("Study")
    return {"$schema": "http://json-schema.org/draft-07/schema#", **study, "$defs": sections}


def _describe_open_values(sections: dict[str, Schema]) -> None:
    """Describe the keys whose type is Any, as they are checked against the model."""

    def key(section: str, name: str) -> Schema:
        found: Schema = sections[section]["properties"][name]
        return found

    by_key = [
        {"if": {"type": "object", "required": [name]}, "then": _reference(section)}
        for name, section in (("file", "InputSpec"), ("graph", "Graph"))
    ]
    for section in ("Study", "Rerun"):
        key(section, "parameters")["anyOf"][0]["additionalProperties"] = {"allOf": by_key}
    key("Study", "sweep")["anyOf"][0]["additionalProperties"] = _reference("Spacing")
    for section in ("Sample", "Calibration", "Sensitivity", "Posterior"):
        key(section, "ranges")["additionalProperties"] = _reference("Distribution")
    key("Study", "model")["type"] = "string"
    key("Study", "cases")["anyOf"] = [
        {"type": ["string", "array", "null"], "items": {"type": "object"}},
        _reference("CasesFile"),
        _reference("CasesStore"),
    ]


def _reference(section: str) -> Schema:
    return {"$ref": f"#/$defs/{section}"}


def _section(description: str, meanings: Mapping[str, str], value: Schema) -> Schema:
    keys = {name: value | {"description": meaning} for name, meaning in meanings.items()}
    return {"description": description, "properties": keys, "additionalProperties": False}


def _numbers(count: int) -> Schema:
    return {"items": _NUMBER, "minItems": count, "maxItems": count}


def _spacing() -> Schema:
    description = (
        "Each entry of `sweep` is a list of values, or one of these spacings. A finer or wider "
        "spacing finds the members that it shares with an earlier one."
    )
    return _section(description, SPACINGS, {"type": "array", **_numbers(3)}) | {"maxProperties": 1}


def _distribution() -> Schema:
    description = (
        "Each entry of `ranges` is a pair such as `[0, 1]`, which is uniform, or a distribution "
        "such as `{normal: [2, 1], ge: 0}`. From Python, a frozen SciPy distribution will do."
    )
    section = _section(description, DISTRIBUTIONS | TRUNCATIONS | CORRELATION, {})
    return section | {"type": ["array", "object"], **_numbers(2)}


def _error(description: str) -> Schema:
    section = _section(
        description, KINDS_OF_ERROR | FORMS_OF_ERROR, {"type": ["number", "string", "null"]}
    )
    return section | {"type": ["object", "string"], "pattern": "^poisson$|:"}


def _graph(reading: Schema, in_redis: Schema) -> Schema:
    section = _section(
        "A graph that all members share, as in `roads: {graph: roads.txt, directed: false}`. "
        "Relative paths in the other keys start at the graph's file.",
        {
            "graph": "An edge list, a sparse matrix (.npz or .mtx), a folder that `graph load` "
            "wrote, or a `redis://` address. From Python, a NetworkX graph or a SciPy matrix too."
        },
        {"type": "string"},
    )
    keys = section["properties"] | reading["properties"]
    keys |= {name: key for name, key in in_redis["properties"].items() if name not in keys}
    return section | {"properties": keys, "required": ["graph"]}
