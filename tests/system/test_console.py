"""A day in a lab without boards, in Chromium. Each test starts where the last one ended."""

import json
import re
import zipfile
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import psutil
import pytest
from playwright.sync_api import expect

from flowerbed_server.runs.store import read_events
from flowerbed_server.web.lab import Lab
from flowerbed_server.web.queue.jobs import active_jobs
from flowerbed_server.web.users import User, add_user
from flowerbed_server.wording import epsilon_text
from tests.support.command import flowerbed
from tests.support.console import browser, look, served, tab
from tests.support.readings import write_houses

pytestmark = pytest.mark.timeout(900)

NAME = "<img src=x onerror=alert(1)> prix €"
PRICES = """\
name: "{name}"
task: {{name: table, data: {data}, target_column: price, feature_columns: [area, damp, town]}}
devices: 3
training: {{batch_size: 32, learning_rate: 0.01}}
privacy: {{noise_multiplier: 1.5}}
strategy: {{name: fedasync}}
stop: {{updates: {updates}}}
"""


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    files, root = tmp_path_factory.mktemp("files"), tmp_path_factory.mktemp("lab")
    write_houses(data := files / "houses.csv")
    (files / "short.yaml").write_text(PRICES.format(name=NAME, data=data, updates=30), "utf-16")
    (files / "long.yaml").write_text(PRICES.format(name="long", data=data, updates=10**6))
    with ExitStack() as stack:
        chromium = stack.enter_context(browser(files))
        stack.callback(_end_jobs, root)
        service, link = stack.enter_context(served(root))
        page = stack.enter_context(tab(chromium, link))
        yield SimpleNamespace(**locals())


def _end_jobs(root):
    """Jobs outlive the service. Ours are those that work in this lab's folder."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd().startswith(str(root)):
                process.kill()


def open_files(day, name):
    day.page.goto("/new")
    day.page.locator("#files").set_input_files(day.files / name)
    expect(day.page.locator("#text")).to_have_value(re.compile("target_column"))


def stat(page, name):
    return page.locator(".stat", has=page.get_by_text(re.compile(f"^{name}"))).locator("b")


def summary(day, job):
    (file,) = day.root.glob(f"runs/*-job{job}/summary.json")
    return json.loads(file.read_text())


def test_an_empty_lab_says_what_to_do_on_every_page(day):
    for section, words in {
        "Overview": "Nothing has run here yet",
        "Boards": "This lab has no boards",
        "Runs": "No runs yet",
        "Queue": "The queue is empty",
        "Budgets": "This lab has no boards",
    }.items():
        day.page.get_by_role("navigation").get_by_role("link", name=section).press("Enter")
        expect(day.page.get_by_role("heading", name=words)).to_be_visible()
        look(day.page, f"empty-{section.lower()}")
    assert day.page.goto("/runs/gone").status == 404
    look(day.page, "error")


def test_a_mistake_in_an_example_is_named_and_nothing_is_queued(day):
    page = day.page
    page.goto("/new")
    expect(page.locator("#text")).to_have_value(re.compile("name: demo"))
    expect(page.get_by_role("radio", name="The boards")).to_be_disabled()
    page.get_by_label("Settings to change").fill("trainig.batch_size=8")
    page.get_by_role("button", name="Queue without a plan").click()
    expect(page.locator("#refusal")).to_contain_text("trainig")
    expect(page.locator("#refusal")).to_be_focused()
    look(page, "new-refused")
    assert not active_jobs(Lab(day.root))


def test_a_sweep_that_is_opened_with_its_base_is_the_file_to_run(day):
    (day.files / "study.yaml").write_text("# Two seeds.\nbase: short.yaml\nseeds: 2\n", "utf-16")
    day.page.goto("/new")
    day.page.locator("#files").set_input_files([day.files / "short.yaml", day.files / "study.yaml"])
    expect(day.page.locator("#text")).not_to_have_value(re.compile("name: demo"))
    assert "seeds: 2" in day.page.locator("#text").input_value()
    assert day.page.locator("#file").input_value() == "study.yaml"


def test_a_file_is_planned_and_queued_and_its_run_spends_the_planned_epsilon(day):
    page = day.page
    open_files(day, "short.yaml")
    page.get_by_role("button", name="Show the plan").click()
    planned = stat(page, "Highest ε").text_content()
    expect(page.locator("#plan")).to_contain_text("per record")
    look(page, "plan")
    page.get_by_role("button", name="Add to the queue").click()
    page.get_by_role("link", name="See the results").wait_for()
    expect(page.locator("h1")).to_contain_text("finished")
    look(page, "job")
    page.get_by_role("link", name="See the results").click()
    expect(page.locator("h1")).to_have_text(f"{NAME} finished")
    result = summary(day, 1)
    assert planned == epsilon_text(result["privacy"]["max_epsilon"])
    expect(stat(page, "Highest ε")).to_have_text(planned)
    expect(stat(page, "RMSE")).to_have_text(f"{result['metrics']['rmse']:.4g}")
    expect(stat(page, "Virtual time")).to_be_visible()
    for device in result["devices"]:
        cell = page.get_by_role("row", name=device["name"]).locator(".spent b")
        expect(cell).to_have_text(epsilon_text(device["privacy"]["epsilon"]))
    look(page, "run-finished")


def test_a_live_run_moves_without_taking_focus_scroll_or_an_open_part(day):
    page = day.page
    open_files(day, "long.yaml")
    page.get_by_label("Settings to change").fill("devices=[pi3b, pi4-4gb]")
    page.get_by_role("radio", name="This lab's computer").check()
    page.get_by_role("button", name="Queue without a plan").click()
    page.get_by_role("link", name="Watch the run").click()
    expect(page.locator("#timeline")).to_be_visible()
    settings = page.locator("#settings summary")
    settings.press("Enter")
    page.evaluate("scrollTo(0, 300)")
    before = stat(page, "Updates").text_content()
    expect(stat(page, "Updates")).not_to_have_text(before)
    expect(settings).to_be_focused()
    expect(page.locator("#settings dl")).to_be_visible()
    assert abs(page.evaluate("scrollY") - 300) < 50  # a line above may have come or gone
    look(page, "run-live")


def test_jobs_are_reordered_by_keyboard_and_cancelled(day):
    page = day.page
    for _ in range(2):
        open_files(day, "short.yaml")
        page.get_by_role("radio", name="This lab's computer").check()
        page.get_by_role("button", name="Queue without a plan").click()
        page.wait_for_url("**/queue/*")
    page.goto("/")
    expect(page.locator(".live-card")).to_contain_text("per record")
    look(page, "overview")
    page.goto("/queue")
    up = page.get_by_role("button", name="Move job 4 up")
    up.press("Enter")
    expect(page.locator("#waiting tr").first).to_contain_text("Job 4")
    expect(up).to_be_focused()
    assert [job.id for job in active_jobs(Lab(day.root))] == [2, 4, 3]
    look(page, "queue")
    for job in (3, 4):
        page.get_by_role("button", name=f"Cancel job {job}").click()
        expect(page.locator(f"#ended #job-{job}")).to_contain_text("cancelled")


def test_a_viewer_logs_in_to_the_page_that_was_asked_for_and_gets_no_controls(day):
    token = add_user(Lab(day.root), User(name="visitor", role="viewer"))
    with tab(day.chromium, re.sub("/link.*", "/queue", day.link)) as page:
        page.get_by_label("Your token").fill("fb_wrong")
        page.keyboard.press("Enter")
        expect(page.locator("#refusal")).to_contain_text("wrong or revoked")
        look(page, "login")
        page.get_by_label("Your token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("#running")).to_contain_text("long")
        assert page.locator("main button, main [href='/new']").count() == 0
        page.get_by_role("button", name="Log out").click()
        page.wait_for_url("**/login")


def test_a_run_is_stopped_and_resumed_from_its_page(day):
    page = day.page
    page.get_by_role("link", name="Watch job 2").click()
    page.get_by_role("button", name="Stop").click()
    page.get_by_role("button", name="Resume").wait_for()
    expect(page.locator("h1")).to_have_text("long stopped")
    stopped_at = f"{summary(day, 2)['updates']:,}"
    expect(stat(page, "Updates")).to_have_text(stopped_at)
    page.get_by_role("button", name="Resume").click()
    expect(stat(page, "Updates")).not_to_have_text(stopped_at)
    page.get_by_role("button", name="Stop").click()
    page.get_by_role("button", name="Resume").wait_for()
    (folder,) = day.root.glob("runs/*-job2")
    assert [event.kind for event in read_events(folder)].count("run_resumed") == 1


def test_a_direct_sweep_appears_and_runs_are_filtered_compared_and_downloaded(day):
    page = day.page
    page.goto("/runs")
    sweep = (
        "name: rates\nbase: short.yaml\nseeds: [1]\ngrid: {training.learning_rate: [0.01, 0.05]}"
    )
    (day.files / "rates.yaml").write_text(sweep)
    out = day.root / "runs/rates"
    assert flowerbed("sweep", day.files / "rates.yaml", "--on=sim", f"--out={out}") == 0
    expect(page.get_by_role("row", name="rates")).to_contain_text("2 of 2")
    page.get_by_role("row", name="long").get_by_role("checkbox").check()
    look(page, "runs")
    page.keyboard.press("/")
    page.keyboard.type("PRIX")
    expect(page.locator("#found h2")).to_have_text("1 run of 3")
    expect(page.get_by_label("Search")).to_be_focused()
    page.get_by_role("checkbox").check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("#differences")).to_contain_text("stop.updates")
    expect(page.locator("main")).to_contain_text("Some times are virtual")
    look(page, "compare")
    with page.expect_download() as download:
        page.get_by_role("link", name="Tables and figures").click()
    with zipfile.ZipFile(download.value.path()) as export:
        assert len(export.read("runs.csv").splitlines()) == 3
    page.goto("/runs?q=rates")
    page.get_by_role("link", name="rates").click()
    expect(page.locator("#cells tbody tr")).to_have_count(2)
    look(page, "sweep")
    with page.expect_popup() as report:
        page.get_by_role("link", name="Report").click()
    expect(report.value.locator("h1")).to_have_text("rates")
    report.value.close()


def test_a_page_says_when_the_service_is_gone_and_recovers_with_it(day):
    page = day.page
    page.goto("/")
    assert not any(
        "libtorch" in each.path for each in psutil.Process(day.service.pid).memory_maps()
    )
    day.service.kill()
    expect(page.get_by_role("alert")).to_contain_text("The lab does not answer")
    look(page, "unreachable")
    with served(day.root, re.search(r":(\d+)/", day.link)[1]):
        expect(page.locator("#offline")).to_be_hidden()
        page.get_by_role("button", name="Switch between light and dark").click()
        page.reload()
        assert page.evaluate("getComputedStyle(document.documentElement).colorScheme") == "dark"
