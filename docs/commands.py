"""Prints reference/commands.md, from the help of the command line.

After changing a command, run: python docs/commands.py > docs/reference/commands.md
"""

import argparse
import textwrap
from collections import Counter
from collections.abc import Iterator

from prefect_ensemble.cli import build_parser

OPENING = """\
<!-- Made by docs/commands.py. Edit the help in the source, and not this page. -->

# Commands

Each command follows `prefect-ensemble`, and has its own `--help`. `STUDY` is a study's file.
`STORE` is a store's path or URL, or the study that names it.

The exit code is 0 for success, 1 for a failure, 2 if the input was refused and nothing was changed,
and 130 after an interruption.

## Shared options

An option that a command lists without an explanation is explained here.
"""
EXPLAINED_ABOVE = {"study", "studies", "store"}
GRAPH_KEYS = (
    "Every [key of a graph](study-keys.md#graphs) that says how to read a file is an option too, "
    "as in `--undirected` or `--node-features TABLE`. Paths start at the working folder."
)

Command = tuple[str, str, list[argparse.Action]]


def commands(parser: argparse.ArgumentParser) -> Iterator[Command]:
    """Yield each command's name, summary and arguments, with those of `graph` in its place."""
    for action in parser._actions:
        if not isinstance(action, argparse._SubParsersAction):
            continue
        for listed in action._choices_actions:
            command = action.choices[listed.dest]
            arguments = [each for each in command._actions if each.dest != "help"]
            own = command.prog.partition(" ")[2], listed.help, arguments
            yield from list(commands(command)) or [own]


def is_graph_key(command: str, argument: argparse.Action) -> bool:
    is_option = argument.option_strings and argument.dest not in ("name", "json", "keep_current")
    return command.startswith("graph ") and bool(is_option)


def spelling(argument: argparse.Action) -> str:
    value = "" if argument.nargs == 0 else argument.metavar or argument.dest.upper()
    return f"{', '.join(argument.option_strings)} {value}".strip()


def wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 100, subsequent_indent=indent, break_on_hyphens=False)


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def entry(argument: argparse.Action) -> str:
    return wrapped(f"- `{spelling(argument)}`: {argument.help}", "  ")


def section(command: Command, shared: set[str]) -> list[str]:
    name, summary, arguments = command
    shown = [each for each in arguments if not is_graph_key(name, each)]
    positional = [each for each in shown if not each.option_strings]
    options = [each for each in shown if each.option_strings]
    common = [f"`{each.option_strings[-1]}`" for each in options if entry(each) in shared]
    text = [f"`{' '.join([name, *map(spelling, positional)])}`: {sentence(summary)}"]
    if common:
        text.append(f"It takes {', '.join(common)}.")
    if len(shown) < len(arguments):
        text.append(GRAPH_KEYS)
    own = [entry(each) for each in positional if each.dest not in EXPLAINED_ABOVE]
    own += [entry(each) for each in options if entry(each) not in shared]
    return [f"## {name}", wrapped(" ".join(text)), "\n".join(own)]


def page() -> str:
    every = list(commands(build_parser()))
    uses = Counter(
        entry(each)
        for name, _, arguments in every
        for each in arguments
        if each.option_strings and not is_graph_key(name, each)
    )
    shared = sorted(text for text, count in uses.items() if count > 1)
    parts = [OPENING.rstrip(), "\n".join(shared)]
    for command in every:
        parts += section(command, set(shared))
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    print(page(), end="")
