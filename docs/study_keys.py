"""Prints reference/study-keys.md, from the descriptions in the study's JSON Schema.

After changing a key, run: python docs/study_keys.py > docs/reference/study-keys.md
"""

import re
import textwrap
from typing import Any

from prefect_ensemble.study.schema import study_schema

OPENING = """\
<!-- Made by docs/study_keys.py. Edit the descriptions in the source, and not this page. -->

# Study keys

This page lists every key of a study. A study is a YAML or JSON file, or a `Study(...)` with the
same keys. Relative paths start at the study's file. A key with nothing after it counts as absent,
and one entry alone will do for most lists. A number may be typed as `1e-3`, `1.5D3`, `10_000` or
`1/3`.

An editor with the YAML language server, such as VS Code, can complete and check these keys. Run
`prefect-ensemble init --schema` in the study's folder, and again after an upgrade. Then begin the
study with this line:

```yaml
# yaml-language-server: $schema=study.schema.json
```
"""
PARAMETERS = """\
Each entry of `parameters` is a plain value, an [input](#inputs) or a [graph](#graphs). A plain
value is cast to its parameter's type, and is refused if that would lose anything. For a text
parameter, `NO`, `007` and `1.10` stay as you typed them. A parameter with no declared type may take
values of several kinds, as in the sweep `[auto, 2]`.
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
# A key that several sections have with the same meaning is explained only once.
SHARED = {
    "InputSpec": ("TableFormat", "An input also takes the keys of [tables](#tables)."),
    "CasesFile": ("TableFormat", "It also takes the keys of [tables](#tables)."),
    "ValidationSet": (
        "InputSpec",
        "A set names its `file` or `data` as an [input](#inputs) does, and takes all the other "
        "keys of inputs and [tables](#tables) but `variable` and `fill`.",
    ),
    "Calibration": ("Sample", "It takes `ranges` and `require` as a [sample](#sample) does."),
    "Sensitivity": (
        "Calibration",
        "It takes `ranges` and `store` as [calibrate](#calibrate) does.",
    ),
    "Posterior": (
        "Calibration",
        "It takes `ranges`, `require` and `store` as [calibrate](#calibrate) does.",
    ),
}


def entry(name: str, key: dict[str, Any], is_required: bool) -> str:
    default = key.get("default")
    if isinstance(default, list):
        default = f"[{', '.join(default)}]"
    elif isinstance(default, bool | float):
        default = str(default).lower().removesuffix(".0")
    told = " (required)" if is_required else "" if default is None else f" (default `{default}`)"
    # A table's `encoding` is mere text, and has nothing to do with the section of that name.
    has_section = "$ref" in str(key) and {f"## {name}", f"### {name}"} & HEADINGS.keys()
    label = f"[`{name}`](#{name})" if has_section else f"`{name}`"
    return wrapped(f"- {label}{told}: {key['description']}", "  ")


def wrapped(text: str, indent: str = "") -> str:
    """Break lines outside code, and never before a plus, which would begin a list."""
    glued = re.sub(r"`.*?`| \+", lambda found: found[0].replace(" ", "\0"), text)
    lines = textwrap.fill(glued, 100, subsequent_indent=indent, break_on_hyphens=False)
    return lines.replace("\0", " ") + "\n"


def own_keys(keys: dict[str, Any], others: dict[str, Any]) -> dict[str, Any]:
    return {
        name: key
        for name, key in keys.items()
        if key["description"] != others.get(name, {}).get("description")
    }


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
        if name in SHARED:
            base, sentence = SHARED[name]
            keys = own_keys(keys, sections[base]["properties"])
            parts.append(wrapped(sentence))
        required = sections[name].get("required", [])
        parts.append("".join(entry(key, told, key in required) for key, told in keys.items()))
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
