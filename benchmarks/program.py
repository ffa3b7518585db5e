"""A program that waits, and then writes the value that it was given."""

from prefect_ensemble import ExternalProgram

SCRIPT = 'sleep "$1" && printf "time,echo\\n0,%s\\n" "$2" > out.csv'

waiting = ExternalProgram(
    ["sh", "-c", SCRIPT, "sh", "{{ seconds }}", "{{ value }}"],
    parameters={"seconds": 10.0, "value": 0.0},
    results={"out.csv": "time"},
)
