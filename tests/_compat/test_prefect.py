import logging
from uuid import uuid4

import httpx
from prefect import get_client
from prefect.events.clients import NullEventsClient, PrefectEventsClient
from prefect.events.worker import EventsWorker
from prefect.states import Completed

from prefect_ensemble._compat import prefect
from tests.conftest import wait_until


def test_a_clients_requests_can_be_answered_in_the_servers_place(prefect_api):
    with get_client(sync_client=True) as client:
        prefect.intercept_requests(
            client, lambda request, send: prefect.acceptance_of(request) or send(request)
        )
        result = client.set_flow_run_state(uuid4(), Completed())
    assert (result.status.value, result.state.name) == ("ACCEPT", "Completed")
    assert prefect.acceptance_of(httpx.Request("GET", f"{prefect_api}/health")) is None


def test_prefects_queues_can_be_ended_without_waiting_for_them(prefect_api):
    worker = EventsWorker.instance(NullEventsClient)
    prefect.discard_undelivered()
    wait_until(lambda: EventsWorker.instance(NullEventsClient) is not worker, 10)


def test_prefects_errors_about_its_queues_can_be_heard_in_their_place(prefect_api):
    def is_heard(cause):
        heard = []
        with prefect.on_undelivered(lambda: heard.append(True)):
            cause()
        return bool(heard)

    logger = logging.getLogger("prefect.events.clients")
    filters = list(logger.filters)
    EventsWorker.instance(NullEventsClient)
    assert is_heard(prefect.discard_undelivered)
    assert is_heard(lambda: PrefectEventsClient(prefect_api)._log_connection_error(OSError()))
    assert logger.filters == filters
