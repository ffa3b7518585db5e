from pathlib import Path

import pytest

from prefect_ensemble.cli import main
from prefect_ensemble.cluster import jobs
from tests.cluster.jobs.samples import AWKWARD_WORDS, print_words, printed_words


@pytest.mark.parametrize("separator", [[], ["--"]])
def test_the_id_is_printed_and_the_command_keeps_its_words(separator, capsys):
    words = [*AWKWARD_WORDS, "-N", "--m", "--help", "--", "-v", "--wait"]
    assert main(["submit", "-N", "words", "--wait", *separator, *print_words(words)]) == 0
    assert capsys.readouterr() == ("1\n", "")
    assert printed_words(Path("words.o1").read_text()) == words


def test_a_failure_blocks_those_that_name_it(capsys):
    assert [main(["submit", program]) for program in ("true", "false")] == [0, 0]
    assert main(["submit", "-j", "1,2", "-j", "1", "--wait", "touch", "ran"]) == 1
    assert "Job 3 (touch) did not run" in capsys.readouterr().err
    assert not Path("ran").exists()


def test_each_line_of_a_file_is_an_element():
    Path("commands").write_text("# A remark\necho 'a  b' $HOME\n\necho c;d #e\n")
    assert main(["submit", "-t", "commands", "--wait"]) == 0
    assert jobs.find_job(1).stdout() == "a  b $HOME\nc;d #e\n"


def test_a_key_or_an_existing_output_submits_nothing(capsys):
    for flags in (["--key", "k"], ["--key", "k"], ["-v", "--creates", "."]):
        assert main(["submit", *flags, "true"]) == 0
    output = capsys.readouterr()
    assert output.out == "1\n1\n0\n"
    assert "Skipped, because . exists" in output.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "either a command"),
        (["-t", "commands", "true"], "either a command"),
        (["-t", "absent"], "absent cannot be read"),
        (["-t", "commands"], "line 2: No closing quotation"),
        (["-j", "", "true"], "no job id"),
        (["-N", "a\n#SBATCH --time=1", "true"], "option name"),
    ],
)
def test_refused_input_exits_with_2(words, message, capsys):
    Path("commands").write_text("true\necho 'open\n")
    assert main(["submit", *words]) == 2
    output = capsys.readouterr()
    assert (output.out, message in output.err) == ("", True)
