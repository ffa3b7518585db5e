import argparse

import pytest

from prefect_ensemble.cluster.jobs import JobOptions
from prefect_ensemble.errors import InputError


def parse(words, defaults=None):
    parser = argparse.ArgumentParser()
    (defaults or JobOptions()).add_to(parser)
    return JobOptions.from_arguments(parser.parse_args(words))


def test_every_flag_is_read_back(monkeypatch):
    monkeypatch.setenv("PASSED_ON", "mine")
    words = (
        "--queue-system sge -T 90 -q long.q -a lx-amd64 -p -10 -M ada@localhost -m be -N fit -R 4 "
        "-l logs -s smp,8 -F --export A=b=c --export PASSED_ON --creates out --extra=-P --extra=lab"
    )
    assert parse(words.split()) == JobOptions(
        queue_system="sge",
        minutes=90,
        queue="long.q",
        architecture="lx-amd64",
        priority=-10,
        mail_to="ada@localhost",
        mail_events="be",
        name="fit",
        memory_gb=4,
        log_folder="logs",
        parallel_environment="smp",
        threads=8,
        use_directives=True,
        environment={"A": "b=c", "PASSED_ON": "mine"},
        creates="out",
        extra_arguments=("-P", "lab"),
    )


def test_flags_add_to_the_defaults():
    defaults = JobOptions(parallel_environment="smp", threads=2, environment={"A": "1"})
    assert parse([], defaults) == defaults
    assert parse(["-s", "4", "--export", "B="], defaults) == JobOptions(
        parallel_environment="smp", threads=4, environment={"A": "1", "B": ""}
    )


def test_a_prefix_leaves_a_script_its_own_flags():
    parser = argparse.ArgumentParser()
    parser.add_argument("-N", "--name")
    JobOptions(log_folder="100%").add_to(parser, prefix="job-")
    arguments = parser.parse_args(["-N", "Ada Lovelace", "--job-name", "fit"])
    assert (arguments.name, JobOptions.from_arguments(arguments).name) == ("Ada Lovelace", "fit")
    assert "100%)" in parser.format_help()


@pytest.mark.parametrize(("text", "gb"), [("2", 2), (".5", 0.5), ("512M", 0.5), ("1tb", 1024)])
def test_memory_is_in_gigabytes_unless_a_unit_is_given(text, gb):
    assert parse(["-R", text]).memory_gb == gb


@pytest.mark.parametrize("words", [["-R", "lots"], ["-s", "smp"], ["--export", "NEVER_SET"]])
def test_a_malformed_flag_says_what_to_give(words, capsys):
    with pytest.raises(SystemExit):
        parse(words)
    assert "Give " in capsys.readouterr().err


def test_reading_back_needs_the_flags():
    with pytest.raises(InputError, match="add_to"):
        JobOptions.from_arguments(argparse.Namespace())


@pytest.mark.parametrize(
    "option", ["name", "queue", "architecture", "parallel_environment", "mail_to", "mail_events"]
)
@pytest.mark.parametrize("text", ["a\n#$ -q other", "a\n", "a -q other", "", 5])
def test_text_cannot_carry_a_second_option(option, text):
    with pytest.raises(InputError, match=f"option {option} cannot be"):
        JobOptions(**{option: text})


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("minutes", 0),
        ("minutes", float("nan")),
        ("minutes", "10"),
        ("memory_gb", -1),
        ("threads", 1.5),
        ("threads", True),
        ("priority", 2000),
        ("name", "../elsewhere"),
        ("architecture", "lx-amd64,h_rt=1"),
        ("mail_events", "bn"),
        ("log_folder", None),
        ("creates", ""),
        ("environment", ["A=1"]),
        ("environment", {"A;B": "1"}),
        ("environment", {"A": 1}),
        ("extra_arguments", "--hold"),
        ("extra_arguments", ["a\nb"]),
    ],
)
def test_a_bad_value_is_refused_by_name(option, value):
    with pytest.raises(InputError, match=f"option {option}.* Give "):
        JobOptions(**{option: value})
