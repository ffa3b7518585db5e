"""Commands and texts that several test files use."""

AWKWARD_WORDS = [
    "two words",
    "",
    'it\'s "quoted"',
    "a; touch injected",
    "$HOME $(touch injected) `touch injected`",
    "*",
    "back\\slash {braces} 100%",
    "--flag",
    "naïve ✓",
    "line\n#$ -q nowhere\n#SBATCH --partition=nowhere\n",
]


def print_words(words):
    """A command whose output `printed_words` turns back into its arguments."""
    return ["printf", r"%s\0", *words]


def printed_words(output):
    return output.split("\0")[:-1]


def until_exists(path, then="true"):
    """A command that runs for as long as a test wants, or for five minutes if the test fails."""
    loop = 'for _ in $(seq 1500); do [ -e "$0" ] && break; sleep 0.2; done'
    return ["bash", "-c", f"echo begun; {loop}; {then}", path]
