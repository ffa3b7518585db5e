"""One owner at a time, and no write from any other."""

import datetime
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

from prefect_ensemble import InputError
from prefect_ensemble.store.lease import Lease, StoreInUseError, current_owner
from prefect_ensemble.store.place import locate
from prefect_ensemble.store.volumes import objects
from prefect_ensemble.store.volumes.volume import OwnershipLostError
from tests.conftest import wait_until

OLD, BATCH, NEW = "lock/old", "lock/old/batch", "lock/new"


@pytest.fixture
def old(url):
    volume = locate(url).volume
    assert volume.claim(OLD, b"first")
    volume.delegate(BATCH)
    return volume


@pytest.fixture
def new(url):
    return locate(url).volume


def take_over(volume):
    volume.revoke(volume.claimant("lock").grant)
    assert volume.claim(NEW, b"second")


def pause_before(volume, request, meanwhile):
    """The next such request is held back while something else happens."""

    def paused(*arguments):
        delattr(volume.bucket, request)
        meanwhile()
        return getattr(volume.bucket, request)(*arguments)

    setattr(volume.bucket, request, paused)


def test_keys_are_kept_as_they_are_spelt(url):
    volume = locate(url.replace("store", "é 100%+#?/store")).volume
    volume.claim(OLD, b"")
    volume.put("a b/ü+%41/c.0", b"12345", OLD)
    volume.put("a b.lock", b"", OLD)
    assert volume.get("a b/ü+%41/c.0") == b"12345"
    assert volume.get("a b.lock") == b""
    assert volume.sizes("a b") == {"ü+%41/c.0": 5}
    assert [volume.is_vacant(key) for key in ("a", "a b", "a b.lock")] == [True, False, False]
    for _ in range(2):
        volume.delete("a b/ü+%41/c.0", OLD)
    assert volume.get("a b/ü+%41/c.0") is None


@pytest.mark.parametrize("request_", ["put", "get", "copy"])
@pytest.mark.parametrize("found, left", [(None, None), (b"same", b"same"), (b"same", b"newer")])
def test_a_paused_write_never_lands(old, new, request_, found, left):
    """In the first two cases, a put on condition of the ETag would."""
    if found:
        old.put("chunk", found, BATCH)

    def meanwhile():
        take_over(new)
        if left:
            new.put("chunk", left, NEW)

    pause_before(old, request_, meanwhile)
    with pytest.raises(OwnershipLostError):
        old.put("chunk", b"stale", BATCH)
    assert new.get("chunk") == left
    assert new.is_vacant(OLD)


def test_a_claim_completes_a_revocation_that_was_cut_short(old, new):
    def meanwhile():
        new.bucket.delete(f"{OLD}/granted")
        assert new.claim(NEW, b"")

    pause_before(old, "copy", meanwhile)
    with pytest.raises(OwnershipLostError):
        old.put("chunk", b"stale", BATCH)
    assert new.get("chunk") is None


def test_a_revoked_owner_can_do_nothing(old, new):
    old.put("chunk", b"kept", OLD)
    take_over(new)
    for attempt in (
        lambda: old.delete("chunk", BATCH),
        lambda: old.renew(OLD),
        lambda: old.delegate(f"{OLD}/another"),
    ):
        with pytest.raises(OwnershipLostError):
            attempt()
    old.revoke(OLD)
    assert new.get("chunk") == b"kept"
    assert new.claimant("lock").record == b"second"
    assert new.is_vacant(OLD)


def test_a_delete_that_may_have_come_late_says_so(old, new):
    pause_before(old, "delete", lambda: take_over(new))
    with pytest.raises(OwnershipLostError, match=r"removed s3://.*/chunk.*verify --repair"):
        old.delete("chunk", BATCH)


def test_revoking_a_batch_spares_the_others(old):
    old.delegate(f"{BATCH}2")
    old.revoke(BATCH)
    old.put("chunk", b"", f"{BATCH}2")
    with pytest.raises(OwnershipLostError):
        old.put("chunk", b"", BATCH)


def test_of_racing_claims_one_wins(url):
    volumes = [locate(url).volume for _ in range(8)]
    start = threading.Barrier(len(volumes))

    def claim(volume, grant):
        start.wait()
        return volume.claim(grant, b"")

    # The first round creates the lock's object, and the others replace it.
    for round_ in range(5):
        grants = [f"lock/{round_}-{rival}" for rival in range(len(volumes))]
        with ThreadPoolExecutor(len(volumes)) as rivals:
            won = list(rivals.map(claim, volumes, grants))
        assert won.count(True) == 1
        assert volumes[0].claimant("lock").grant == grants[won.index(True)]
        volumes[0].revoke(grants[won.index(True)])
    assert list(volumes[0].sizes("lock")) == ["claim"]


def test_a_claim_whose_answer_was_lost_still_wins(new):
    swap = new.bucket.swap
    new.bucket.swap = lambda *arguments: swap(*arguments) and swap(*arguments)
    assert new.claim(NEW, b"")


def test_a_claimant_that_was_paused_leaves_its_successor_alone(url, new):
    slow = locate(url).volume
    pause_before(slow, "sizes", lambda: take_over(new))
    assert not slow.claim(OLD, b"")
    new.put("chunk", b"", NEW)


def test_a_server_without_conditional_writes_is_refused(new):
    put = new.bucket._put
    new.bucket._put = lambda key, data, mode: put(key, data, "overwrite")
    with pytest.raises(InputError, match="ignores conditional writes"):
        new.claim(NEW, b"")
    assert new.claimant("lock") is None


def test_a_claim_ages_by_the_servers_clock(old, monkeypatch):
    class Fast(datetime.datetime):
        @classmethod
        def now(cls, zone):
            return datetime.datetime.now(zone) + datetime.timedelta(days=1)

    monkeypatch.setattr(objects, "datetime", types.SimpleNamespace(datetime=Fast, UTC=datetime.UTC))
    assert wait_until(lambda: old.claimant("lock").age) < 3600

    def renewal_makes_it_new():
        old.renew(OLD)
        return old.claimant("lock").age == 0

    wait_until(renewal_makes_it_new)


def test_a_lease_is_exclusive_until_released(url):
    with Lease(locate(url)), pytest.raises(StoreInUseError, match="is in use by"):
        Lease(locate(url))
    assert current_owner(locate(url)) is None
    Lease(locate(url)).release()
