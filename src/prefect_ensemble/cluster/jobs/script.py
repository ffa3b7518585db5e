"""The job script, which is the same on every queue system.

Options reach the scheduler as arguments of its client, so the script has no directives but those
that the user asks to have copied. All other text goes through `quote`. A scheduler keeps copies of
the script that others may read, so variables lie in files that only their owner can.
"""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from prefect_ensemble.cluster.jobs.record import Record
from prefect_ensemble.cluster.jobs.systems.interface import QueueSystem

_SHELLS_OWN = re.compile(r"(BASH|SHELL)OPTS|BASH_VERSINFO|E?UID|PPID|(OLD)?PWD|SHLVL|_")
# The script's own variables begin with _job, so as not to alter any that the command inherits.
_TEMPLATE = """\
#!/bin/bash
{directives}
{inherited}
_job_id=${id_variable}
_job_element={element}
_job_events={events}
_job_messages={messages}
_job_logs={logs}
: >"$_job_events/started.$_job_id" || exit 1
exec >"$_job_logs.o{log_suffix}" 2>"$_job_logs.e{log_suffix}" || exit 1

_job_succeeded() {{
    local exits=("$1"/exit.*.0)
    [[ -e ${{exits[0]}} && ${{#exits[@]}} -eq $2 ]]
}}
_job_blocked() {{
    echo "Not run, because job $1 did not succeed." >&2
    : >"$_job_events/blocked"
    exit 1
}}
{guards}

# Outlive the command, so that it can use the time between a warning and the kill.
_job_stopped=
_job_notices=$({stop_notices})
trap _job_stopped=yes TERM
trap : USR1 USR2
(
    cd {working_folder} || exit 1
    {added}
    case $_job_element in
{commands}
    esac
)
_job_code=$?

# A command that was stopped has not finished, even if it exits with 0.
if [[ $({stop_notices}) != "$_job_notices" || $_job_stopped ]]; then
    echo "Stopped by the queue system. Its reason, if it gave one, is in $_job_messages" >&2
    exit 1
fi
: >"$_job_events/exit.$_job_element.$_job_code" || exit 1
# Grid Engine takes 99 as a wish to run again, and 100 as a wish to stay in the queue.
exit $((_job_code == 99 || _job_code == 100 ? 1 : _job_code))
"""


def quote(word: str | Path) -> str:
    """Quote a word for bash on one line, as Grid Engine obeys a line with `#$` even in quotes."""
    text = os.fspath(word)
    if text.isprintable():
        return shlex.quote(text)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(text)) + "'"


def write_variables(variables: Mapping[str, str], file: Path) -> None:
    """Write shell code that exports the variables, to a new file that only its owner can read."""
    lines = []
    for name, value in variables.items():
        if function := re.fullmatch(r"BASH_FUNC_(\w+)(%%|\(\))", name, re.ASCII):
            # Such as `module`. Its value is the definition that bash itself printed.
            lines.append(f"eval {quote(f'{function[1]} {value}')} && export -f {function[1]}")
        elif re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and not _SHELLS_OWN.fullmatch(name):
            lines.append(f"export {name}={quote(value)}")
    file.touch(mode=0o600, exist_ok=False)
    file.write_bytes(os.fsencode("\n".join([*lines, "true\n"])))


def read_variables(file: Path) -> str:
    """Return shell code that takes on the variables in a file, or else ends the job."""
    return f". {quote(file)} || exit 1"


def _hand_over(variables: Mapping[str, str], file: Path) -> str:
    if not variables:
        return ""
    write_variables(variables, file)
    return read_variables(file)


def success_test(predecessor: Record) -> str:
    """Shell code that tests whether every element of a job exited with 0."""
    return f"_job_succeeded {quote(predecessor.events_folder)} {predecessor.description.size}"


def write_script(
    system: QueueSystem,
    record: Record,
    commands: Sequence[Sequence[str]],
    *,
    directives: Sequence[str],
    environment: Mapping[str, str],
    success_tests: Mapping[str, str],
) -> None:
    description = record.description
    is_array = description.array_size is not None
    text = _TEMPLATE.format(
        directives="\n".join(directives),
        id_variable=system.array_id_variable if is_array else system.id_variable,
        element=f"${system.element_variable}" if is_array else 1,
        events=quote(record.events_folder),
        logs=quote(Path(description.log_folder, description.name)),
        log_suffix="$_job_id.$_job_element" if is_array else "$_job_id",
        messages=quote(record.messages),
        stop_notices=system.stop_notices,
        guards="\n".join(
            f"{test} || _job_blocked {quote(job_id)}" for job_id, test in success_tests.items()
        ),
        working_folder=quote(Path.cwd()),
        inherited=_hand_over(system.variables_to_hand_over(), record.inherited_variables),
        added=_hand_over(environment, record.added_variables),
        # `exec` runs a program, never one of the shell's own commands or an assignment.
        commands="\n".join(
            f"    {number}) exec -- {' '.join(map(quote, command))} ;;"
            for number, command in enumerate(commands, start=1)
        ),
    )
    record.script.write_bytes(os.fsencode(text))
    record.script.chmod(0o700)
