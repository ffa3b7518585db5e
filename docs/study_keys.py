"""Prints reference/study-keys.md, from the descriptions in the study's JSON Schema.

After changing a key, run: python docs/study_keys.py > docs/reference/study-keys.md
"""

from typing import Any

from prefect_ensemble.study.schema import study_schema

OPENING = """\
<!-- Made by docs/study_keys.py. Edit the descriptions in the source, and not this page. -->

# Study keys

This page lists every key of a study. A study is a YAML or JSON file, or a `Study(...)` with the
same keys. Relative paths start at the study's file. A key with nothing after it counts as absent,
and one entry alone will do for most lists. A number may be typed as `1e-3`, `1.5D3`, `10_000` or
`1/3`.

Your editor can complete these keys, explain them and mark misspelt ones. `prefect-ensemble init`
writes their JSON Schema beside a new study. For a study that you have already, and after an
upgrade, run `prefect-ensemble init --schema` in its folder, and begin the study with this line:

```yaml
# yaml-language-server: $schema=study.schema.json
```

The line is read by every editor that uses the YAML language server, such as VS Code with the
extension "YAML".
"""
PARAMETERS = """\
Each entry of `parameters` is a plain value, an [input](#inputs) or a [graph](#graphs). A plain
value is cast to its parameter's type, and is refused if that would lose anything.
"""
# Each heading, with the section of the schema that it shows.
HEADINGS = {
    "## Study": "Study",
    "## clock": "ClockSpec",
    "## parameters": None,
    "### Inputs": "InputSpec",
    "### Tables": "TableFormat",
    "### Graphs": "Graph",
    "## sweep": "Spacing",
    "## cases": "CasesFile",
    "### The cases of another store": "CasesStore",
    "## sample": "Sample",
    "## ranges": "Distribution",
    "## perturb": "Perturbation",
    "## start_from": "StartFrom",
    "## outputs": "OutputSpec",
    "## encoding": "Encoding",
    "## checkpoint": "Checkpointing",
    "## watch": "Watch",
    "## cluster": "Cluster",
    "### tls": "Tls",
    "### adapt": "Adapt",
    "## validation": "ValidationSet",
    "### window": "Window",
    "### error": "ErrorModel",
    "### rerun": "Rerun",
    "## assimilate": "Assimilate",
    "### localize": "Localization",
    "## calibrate": "Calibration",
    "## sensitivity": "Sensitivity",
    "### of": "Quantity",
    "## posterior": "Posterior",
}
# The keys that a section has from another are listed only there.
INHERITED = {
    "InputSpec": ("TableFormat", "An input also takes the keys of [tables](#tables)."),
    "CasesFile": ("TableFormat", "It also takes the keys of [tables](#tables)."),
    "ValidationSet": (
        "InputSpec",
        "A set names its `file` or `data` as an [input](#inputs) does, and takes all the other "
        "keys of inputs and [tables](#tables) but `variable` and `fill`.",
    ),
}


def row(name: str, key: dict[str, Any], is_required: bool) -> str:
    default = key.get("default")
    if isinstance(default, list):
        default = f"[{', '.join(default)}]"
    elif isinstance(default, bool | float):
        default = str(default).lower().removesuffix(".0")
    told = "required" if is_required else "" if default is None else f"`{default}`"
    # A table's `encoding` is mere text, and has nothing to do with the section of that name.
    has_section = "$ref" in str(key) and {f"## {name}", f"### {name}"} & HEADINGS.keys()
    label = f"[`{name}`](#{name})" if has_section else f"`{name}`"
    return f"| {label} | {key['description']} | {told} |"


def table(keys: dict[str, Any], required: list[str]) -> str:
    rows = [row(name, key, name in required) for name, key in keys.items()]
    if all(each.endswith("|  |") for each in rows):
        return "\n".join(["| key | meaning |", "|---|---|", *(each[:-3] for each in rows), ""])
    return "\n".join(["| key | meaning | default |", "|---|---|---|", *rows, ""])


def page() -> str:
    schema = study_schema()
    sections = {"Study": schema, **schema["$defs"]}
    if unlisted := sections.keys() - set(HEADINGS.values()):
        raise SystemExit(f"Give a heading to {', '.join(unlisted)} in {__file__}.")
    parts = [OPENING]
    for heading, name in HEADINGS.items():
        if name is None:
            parts += [f"{heading}\n", PARAMETERS]
            continue
        keys = sections[name]["properties"]
        parts += [f"{heading}\n", f"{sections[name]['description']}\n"]
        if name in INHERITED:
            base, sentence = INHERITED[name]
            keys = {k: v for k, v in keys.items() if k not in sections[base]["properties"]}
            parts.append(f"{sentence}\n")
        parts.append(table(keys, sections[name].get("required", [])))
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
