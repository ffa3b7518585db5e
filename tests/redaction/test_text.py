import pytest

from prefect_ensemble.redaction.text import redacted, redacted_prose


@pytest.mark.parametrize(
    "value",
    [
        "redis://:hunter2@host:6379",
        "rediss://me:a/b@hunter2#@host",
        "https://hunter2@host/repository.git",
        "https://host/data.nc?X-Amz-Signature=hunter2&a=1",
        "export AWS_SECRET_ACCESS_KEY=hunter2",
        "Server=db;Uid=me;Pwd=hunter2;",
        "[login]\npassword = hunter2",
        "-----BEGIN RSA PRIVATE KEY-----\nhunter2\n-----END RSA PRIVATE KEY-----",
        "ghp_" + "hunter2" * 5,
        "the parameter api_key, from 'hunter2' to 'hunter2!'",
        ["program", "--password", "hunter2"],
        {"environment": {"API_TOKEN": "hunter2"}},
        'headers = {"api_key": "hunter2"}',
    ],
)
def test_a_secret_is_blanked_once_and_for_all(value):
    assert "hunter2" not in str(redacted(value))
    assert redacted(redacted(value)) == redacted(value)


def test_a_sentence_about_a_secret_keeps_its_words():
    refusal = "parameters.api_key: it has no default. Give 'token': a name, or see https://host/a."
    assert redacted_prose(refusal) == refusal
