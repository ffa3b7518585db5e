import ast

import pytest

from prefect_ensemble.redaction.source import redacted_code


@pytest.mark.parametrize(
    "code",
    [
        'connect("dbname=rivers password=hunter2 port=1")',
        'key = os.getenv("GAUGE_TOKEN", "hunter2")',
        'password = os.environ.get("LAB") or "hunter2"',
        'café, secret = "é", (\n    "hunter2"\n    "hunter2"\n)',
        'PRIVATE_KEY = b"""\nhunter2\n"""',
        "x = 1  # the old token: hunter2",
        'api_key: str = param(units="1", default="hunter2")',
        'def fetch(url, token="hunter2", *, passwd="hunter2"): ...',
        'get(url, auth=("me", "hunter2"), headers={"Authorization": "Basic hunter2"})',
        'ftp.login("me", "hunter2")',
        'os.environ["LAB_SECRET"] = "hunter2".strip()',
        'run(["fetch", "--password", "hunter2"])',
        'parser.add_argument("--token", default="hunter2")',
        'url = f"https://me:hunter2@{host}/a"',
    ],
)
def test_the_secret_goes_and_the_code_still_parses(code):
    assert "hunter2" not in redacted_code(code)
    assert len(ast.parse(redacted_code(code)).body) == 1


def test_ordinary_code_is_left_alone():
    code = """
token = line.split(",")[0]
secret: float = param(1.0)
api_key: str = param("", description="of the gauge")
password = os.environ["LAB"] + os.getenv("MORE", "")
connect(f"https://me:{password}@host/?token={token}", password=password)
c = a @ b  # https://host/page
"""
    assert redacted_code(code) == code


def test_text_that_is_no_python_is_blanked_too():
    assert redacted_code("%env TOKEN=hunter2\n") == "%env TOKEN=***\n"
