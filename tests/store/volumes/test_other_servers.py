"""What other S3 servers do, and MinIO does not."""

import pytest

from prefect_ensemble import InputError, simulate
from prefect_ensemble.io.backoff import Backoff
from prefect_ensemble.store.lease import Lease
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.volumes.volume import StorageError
from tests.store.volumes.relay import error
from tests.store.volumes.test_runs import study

pytestmark = pytest.mark.timeout(120)
REFUSAL = 412, error("PreconditionFailed")


def test_a_server_that_matches_only_an_etag_without_quotes_has_one_owner_at_a_time(url, relay):
    relay.answer = lambda request: REFUSAL if '"' in request.headers.get("if-match", "") else None
    Lease(locate(url)).release()
    with Lease(locate(url)), pytest.raises(InputError, match="in use"):
        Lease(locate(url))


def test_a_server_that_matches_no_etag_is_refused(url, relay, monkeypatch):
    Lease(locate(url)).release()
    monkeypatch.setattr(Backoff, "advance", lambda self: 0)
    relay.answer = lambda request: REFUSAL if "if-match" in request.headers else None
    with pytest.raises(InputError, match=r"no run holds it.*If-Match"):
        simulate(study(), url)


def test_a_server_that_deletes_nothing_ends_the_wait(url, relay):
    lease = Lease(locate(url))

    def pretend(request):
        if request.command == "POST":
            rows = request.body.decode().split("<Object>", 1)[1].removesuffix("</Delete>")
            return 200, f"<DeleteResult><Object>{rows}</DeleteResult>".replace("Object", "Deleted")
        return (204, "") if request.command == "DELETE" else None

    relay.answer = pretend
    with pytest.raises(StorageError, match="lets you delete"):
        lease.release()
