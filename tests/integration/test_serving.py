"""`prefect-ensemble serve`, used as a person would: from the browser, and with Cancel and Retry."""

import logging
import re
import shutil

import psutil
import pytest
import xarray as xr
from playwright.sync_api import expect, sync_playwright

from prefect_ensemble import open_results, simulate
from prefect_ensemble.cli import main
from tests.conftest import require, wait_until
from tests.integration.harness import Api, serving, write_study
from tests.integration.models import AWKWARD

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("deploy")]


@pytest.fixture(scope="module")
def served(prefect_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    talkative = write_study(folder, "Talkative", sweep={"speed": [1, 2]}, retries=0)
    clock = {"start": 0, "stop": 2000, "step": 1}
    gated = write_study(
        folder, "Gated", clock=clock, parameters={"folder": str(folder)}, watch={"ignore": "closed"}
    )
    with serving(Api(prefect_server), [talkative, gated]):
        yield talkative, gated


@pytest.fixture
def page():
    chromium = shutil.which("chromium")
    require(chromium, "Chromium")
    with sync_playwright() as playwright:
        this_machine_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[this_machine_only])
        page = browser.new_page(viewport={"width": 1400, "height": 1800})
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        yield page
        browser.close()


def test_the_form_is_filled_in_and_the_report_is_displayed(api, served, page, tmp_path):
    file, ui = served[0], api.url.removesuffix("/api") + "/v2"
    page.goto(f"{ui}/deployments/deployment/{api.deployment(file.stem)['id']}/run")
    page.get_by_role("spinbutton", name="head_start (m)").fill("100")
    sweep = page.get_by_role("textbox").nth(1)
    expect(sweep).to_have_value("1, 2")
    sweep.fill("1, 2, 3, 4, 5, 13")
    page.get_by_role("spinbutton", name="stop").fill("6")
    page.screenshot(path=tmp_path / "form.png")

    def submit():
        with page.expect_response(re.compile("create_flow_run")) as answer:
            page.get_by_role("button", name="Submit").click()
        # The server's way of saying that its SQLite file is busy, and to ask again.
        return answer.value.status != 503 and answer.value

    response = wait_until(submit, what="the server's database")
    assert response.ok, response.text()
    run = api.ended(response.json()["id"])
    asked = "head_start=100, speed=1, 2, 3, 4, 5, 13, stop=6"
    assert run["name"] == f"{file.stem}: what-if, 6 members, {asked}"
    assert (run["state_type"], run["run_count"]) == ("FAILED", 1)
    assert run["state"]["message"].startswith("1 of 6 members failed.")
    (event,) = wait_until(lambda: api.events(file.stem))
    assert event["event"] == "prefect-ensemble.members.failed"
    assert event["resource"]["prefect-ensemble.what-if"] == "true"
    assert event["payload"]["failures"][0]["parameters"] == "speed=13.0"
    distance = open_results(event["payload"]["store"]).distance
    assert distance[:5, -1].values.tolist() == [106, 112, 118, 124, 130]
    for line in ("printed at speed 4.0", "logged at speed 4.0"):
        wait_until(lambda line=line: line in api.logs(run["id"]), what=line)

    page.goto(f"{ui}/runs/flow-run/{run['id']}?tab=Artifacts")
    page.get_by_text(f"{file.stem}-what-if-report").click()
    picture = page.get_by_role("img", name="The ensemble")
    expect(picture).to_have_js_property("naturalWidth", 640)
    error = page.get_by_role("row", name="speed=13.0").get_by_role("cell").last
    assert error.inner_text().replace("\N{WORD JOINER}", "").endswith(AWKWARD)
    assert error.locator("*").count() == 0
    expect(page.get_by_text(f"open_results('{event['payload']['store']}')")).to_be_visible()
    page.screenshot(path=tmp_path / "report.png")


def test_a_wrong_value_fails_with_a_message_and_is_not_retried(api, served):
    with pytest.raises(AssertionError, match="less than the minimum of 0"):
        api.start(served[0].stem, parameters={"speed": -1})
    run = api.ended(api.start(served[0].stem, sweep={"speed": "1, fast"}))
    assert (run["name"], run["state_type"], run["run_count"]) == (served[0].stem, "FAILED", 1)
    assert run["state"]["message"].startswith(
        "sweep: 'speed' cannot be swept over '1, fast'. It takes a number, not 'fast'. List values"
    )
    assert "Traceback" not in api.logs(run["id"])


def test_cancel_stops_the_workers_and_retry_resumes(api, served):
    file = served[1]
    gate, steps = file.with_name("closed"), file.with_name("steps")
    gate.touch()
    run_id = api.start(file.stem)
    wait_until(lambda: "left" in (api.artifact(run_id, "progress") or {}).get("description", ""))
    wait_until(lambda: "\n25 " in steps.read_text())
    worker = int(steps.read_text().split()[-1])

    api.set_state(run_id, type="CANCELLING")
    assert api.ended(run_id)["state_type"] == "CANCELLED"
    wait_until(lambda: not is_alive(worker), what="the worker to end")
    reached = int(steps.read_text().split()[-2])
    assert open_results(file.parent / "results/gated.zarr").status.item() == 0
    assert api.artifact(run_id, "progress")["description"] == "0 of 1 members, stopped"
    assert not api.logs(run_id, logging.ERROR)

    gate.unlink()
    steps.unlink()
    api.set_state(run_id, type="SCHEDULED", name="AwaitingRetry")
    assert api.ended(run_id)["state_type"] == "COMPLETED"
    taken = [line.split() for line in steps.read_text().splitlines()]
    first_of_process = {pid: int(step) for step, pid in reversed(taken)}
    assert reached + 1 in first_of_process.values()  # the others replay the member as a check
    assert [card["data"] for card in api.artifacts(run_id, "progress")] == [100]
    resumed = open_results(file.parent / "results/gated.zarr")
    xr.testing.assert_equal(resumed.position, simulate(file).position)

    again = api.ended(api.start(file.stem))
    assert again["state_type"] == "COMPLETED"
    report = api.artifact(again["id"], "markdown")
    assert "0 computed" in report["description"]
    assert "data:image/png" in report["data"]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cron", "nightly"], "not a cron expression"),
        (["--cron", "0 2 * * *", "--timezone", "Oslo"], "no time zone 'Oslo'"),
        (["--store-block", "absent"], "no usable Ensemble Store block named 'absent'"),
        (["--free-text", "absent"], "no parameter 'absent'"),
        (["--advance"], "by=10"),
        (["--by", "1d"], "counts in numbers"),
    ],
)
def test_serve_refuses_bad_options_before_it_deploys(api, tmp_path, capsys, options, message):
    file = write_study(tmp_path, "Walk")
    assert main(["serve", str(file), *options]) == 2
    assert message in capsys.readouterr().err
    assert api.deployment(file.stem) is None
