"""What a member may and may not submit. The check runs in this process, to spare its imports."""

import base64
import json

import pytest

from flowerbed.errors import InputError
from flowerbed_server.api.plans.values import SweepPlan
from flowerbed_server.assets import asset_folder
from flowerbed_server.web import folders, users
from flowerbed_server.web.console.rendering import fragment
from flowerbed_server.web.queue import jobs, processes
from flowerbed_server.web.queue.checking import Planned
from flowerbed_server.web.queue.execution import boards_of, execute
from flowerbed_server.web.queue.packing import packed
from flowerbed_server.web.queue.screening import Screen
from flowerbed_server.web.queue.work import WORK, work_of
from flowerbed_server.web.refusals import ForbiddenError
from flowerbed_server.wording import duration
from tests.support.command import flowerbed
from tests.support.local_fleet import free_port
from tests.support.pages import ROOT
from tests.support.service import SmallLab, check_in_this_process

SECRET = "swordfish"
RULE = """
import pathlib
from flwr.serverapp.strategy import FedAvg
pathlib.Path({mark!r}).write_text({word!r})
class Rule(FedAvg):
    pass
"""


@pytest.fixture
def small(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "start", check_in_this_process)
    small = SmallLab(tmp_path)
    (tmp_path / "private").mkdir()
    (tmp_path / "private/p.yaml").write_text(f"{SECRET}: 1\n")
    (tmp_path / "private/p.csv").write_text(f"{SECRET},kind\n1,a\n")
    small.mark = tmp_path / "ran"
    for folder in (tmp_path / "private", small.data):
        (folder / "mine.py").write_text(RULE.format(mark=str(small.mark), word="ran"))
    (tmp_path / "data-too").mkdir()
    (small.data / "link.csv").symlink_to(tmp_path / "private/p.csv")
    (small.data / "set/deep").mkdir(parents=True)
    (small.data / "set/deep/out").symlink_to(tmp_path / "private")
    (small.data / "clean").mkdir()
    return small


def submit(small, name, route="jobs", **body):
    body.setdefault("on", "sim")
    if "files" in body:
        body["files"] = {k: base64.b64encode(v.encode()).decode() for k, v in body["files"].items()}
    return small.client(name).post(f"/api/v1/{route}", json=body)


PATHS = ("task.data", "start_from")  # --set takes these as typed, quotes included
SETTINGS = [
    ("task.data", "{private}/p.csv"),
    ("task.data", "{private}/absent.csv"),
    ("task.data", "{data}/../private/p.csv"),
    ("task.data", "{data}-too"),
    ("task.data", "../../../lab.db"),
    ("task.data", "~"),
    ("task.data", "{data}/link.csv"),
    ("task.data", "{data}/set"),
    ("task.manifest", "{private}/p.csv"),
    ("task.manifest", ["a.csv", "{private}/p.csv"]),
    ("task.manifest", {"file": "../private/p.csv"}),
    ("task.manifest.file", "{data}/link.csv"),
    ("task.manifest.file", "~/.ssh/known_hosts"),
    ("simulation.profiles", "{private}/p.yaml"),
    ("simulation", {"profiles": "../../../../../../private/p.yaml"}),
    ("task.name", "mine:Rule"),
    ("task", {"name": "mine:Rule", "code": "{data}"}),
    ("strategy", "mine:Rule"),
    ("strategy.name", "flwr.x.mine:Rule"),
    ("strategy", {"name": "mine:Rule", "code": "{private}"}),
    ("strategy.code", "files"),
    ("task.requirements", ["requests"]),
    ("task.model", "mine:Rule"),
    ("task.model", "{private}"),
    ("task.model", "someone/model"),
    ("task.weights", "../w"),
    ("start_from", "{private}"),
    ("notify", "touch {private}/x"),
    ("out", "/srv"),
    ("a_setting_of_next_year", "os.system"),
]


@pytest.mark.parametrize(("key", "value"), SETTINGS, ids=str)
def test_a_setting_that_names_code_or_an_unlisted_path_is_refused_wherever_it_stands(
    small, key, value
):
    text = json.dumps(value).replace("{private}", str(small.data.with_name("private")))
    text = text.replace("{data}", str(small.data))
    nested = json.loads(text)
    for part in reversed(key.split(".")):
        nested = {part: nested}
    whole, plain = json.dumps(nested), json.loads(text) if key in PATHS else text
    base = {"e.yaml": small.experiment}
    ways = [
        {"text": whole},
        {"text": small.experiment, "overrides": [f" {key} ={plain}"]},
        {"text": f"base: {whole}\nfolds: speakers"},
        {"file": "s.yaml", "files": {"s.yaml": "base: e.yaml\nfolds: speakers", "e.yaml": whole}},
        {"file": "s.yaml", "files": base | {"s.yaml": f"base: e.yaml\ngrid: {{{key}: [{text}]}}"}},
        {
            "file": "s.yaml",
            "files": base | {"s.yaml": f"base: e.yaml\ngrid: [{{}}, {{{key}: [{text}]}}]"},
        },
        {
            "file": "s.yaml",
            "files": base | {"s.yaml": "base: e.yaml"},
            "overrides": [f"grid.{key}=[{text}]"],
        },
    ]
    for number, body in enumerate(ways):
        answer = submit(small, "ana", ("jobs", "plans")[number % 2], **body)
        assert answer.status_code == 403, (body, answer.text)
        assert SECRET not in answer.text
    job = small.queued("ana")
    small.client("ana").post(f"/api/v1/jobs/{job.id}/stop")
    body = {"overrides": [f"{key}={plain}"]}
    answer = small.client("adele").post(f"/api/v1/jobs/{job.id}/resume", json=body)
    assert answer.status_code == 403
    assert not small.mark.exists()
    assert not jobs.active_jobs(small.lab) and not list(small.lab.state.glob("jobs/*"))


def test_a_mistake_in_the_settings_of_a_resume_is_refused_at_once(small):
    assert submit(small, "ana", text=small.experiment).status_code == 201
    with jobs.changing(small.lab, 1) as change:
        finished = change.end("finished", "Reached stop.rounds (2).")

    def resume(override):
        return small.client("ana").post("/api/v1/jobs/1/resume", json={"overrides": [override]})

    assert "Did you mean 'rounds'?" in resume("stop.round=5").text
    assert "cannot be changed" in resume("training.batch_size=8").text
    assert jobs.find_job(small.lab, 1) == finished
    assert resume("stop.rounds=5").json()["state"] == "queued"


def test_the_plan_of_a_sweep_says_that_it_is_of_the_first_seed(small, tmp_path, capsys):
    files = {
        "base.yaml": f"{small.experiment}privacy: {{noise_multiplier: 1.5}}",
        "study.yaml": "base: base.yaml\nseeds: [1, 2]\ngrid: {stop.rounds: [2]}",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    body = {"on": "sim", **packed(tmp_path / "study.yaml", ())}
    shown = small.client("ana").post("/new/plan", json=body).text
    assert "Highest ε, first seed" in shown and "other cells may spend more" in shown
    assert flowerbed("plan", tmp_path / "study.yaml") == 0
    assert "other cells may spend more" in capsys.readouterr().out


def test_a_sweeps_predicted_time_counts_cooling_only_on_boards(small):
    files = {"e.yaml": small.experiment, "s.yaml": "base: e.yaml\nseeds: 2\ncooling: 9h"}
    planned = Planned(**submit(small, "ana", "plans", file="s.yaml", files=files).json())
    plan = SweepPlan.model_validate(planned.plan)
    for on, cools in {"sim": False, "local": False, "fleet": True}.items():
        shown = fragment("plan", planned=planned, plan=plan, on=on)
        assert (duration(plan.seconds) in shown, "Cooling" in shown) == (cools, cools)


def test_a_queued_sweep_keeps_the_keys_of_format_1(small):
    """These are fields of Sweep and SweepCondition, and jobs stay queued across an upgrade."""
    files = {"e.yaml": small.experiment, "s.yaml": "base: e.yaml\nseeds: 2"}
    job = jobs.find_job(small.lab, submit(small, "ana", file="s.yaml", files=files).json()["id"])
    stored = json.loads((job.folder(small.lab) / WORK).read_text())
    assert stored["format"] == 1
    assert set(stored["sweep"]) >= {
        *("name", "analysis", "cooling_seconds", "conditions"),
        *("folds", "choices", "stratified", "former_labels"),
    }
    assert set(stored["sweep"]["conditions"][0]) >= {"label", "experiments", "sets_stratified"}


def test_other_ways_in_are_refused(small):
    private = small.data.with_name("private")
    binary = base64.b64encode(bytes(private / "p.csv")).decode()
    for status, body in [
        (403, {"text": f"base: {private}/p.yaml"}),
        (
            403,
            {"text": f"task: {{data: {small.data}/clean, manifest: [!!binary {binary}]}}"},
        ),
        (403, {"text": f"task: {{manifest: {{file: !!set {{{private}/p.csv}}}}}}"}),
        (403, {"text": f"name: &a {private}/p.yaml\nsimulation: {{<<: {{profiles: *a}}}}"}),
        (403, {"text": small.experiment, "on": "local", "overrides": ["devices=1000"]}),
        (403, {"path": f"{private}/p.yaml"}),
        (403, {"text": small.experiment, "start": str(private)}),
        (403, {"file": "pyproject.toml", "text": "[project]"}),
        (403, {"text": "base: {app: mine}"}),
        (403, {"text": small.experiment, "files": {"mine.py": ""}}),
        (403, {"text": small.experiment, "files": {"ansible.cfg": ""}}),
        (400, {"text": small.experiment, "files": {"../request.yaml": ""}}),
        (400, {"text": small.experiment, "files": {f"{private}/new.yaml": ""}}),
        (400, {"text": small.experiment, "file": "../../x.yaml"}),
        (400, {"text": small.experiment, "files": {".flowerbed/x.yaml": ""}}),
        (400, {"text": small.experiment, "files": {"inventory.yaml": ""}, "on": "fleet"}),
        (
            400,
            {"text": small.experiment, "files": {"d.csv": "x"}, "overrides": ["task.data=d.csv"]},
        ),
        (400, {"example": "../../secret"}),
        (422, {"text": small.experiment, "out": "/srv", "notify": "id"}),
    ]:
        answer = submit(small, "ana", **body)
        assert (answer.status_code, SECRET in answer.text) == (status, False), (body, answer.text)
    assert not (private / "new.yaml").exists() and not list(small.lab.state.glob("jobs/*"))


def test_the_right_to_code_does_not_list_folders_and_an_admin_has_neither(small):
    data = [f"task.data={small.data.with_name('private')}"]
    for name in ("cody", "adele"):
        assert submit(small, name, text=small.experiment, overrides=data).status_code == 403
    assert submit(small, "adele", text="strategy: mine:Rule").status_code == 403
    for folder in (small.lab.root, small.lab.state, "/", "data"):
        assert (
            small.client("adele").post("/api/v1/folders", json={"path": str(folder)}).status_code
            == 400
        )


def test_a_sweep_over_an_app_is_sent_with_the_apps_code(small):
    sent = packed(ROOT / "examples/numpy-app-rates.yaml", ())
    answer = small.client("cody").post("/api/v1/jobs", json=sent)
    assert answer.is_success, answer.text
    job = jobs.find_job(small.lab, answer.json()["id"])
    apps = [each.app for each in work_of(small.lab, job).experiments]
    assert [app.run_config["learning-rate"] for app in apps] == [0.02, 0.1]
    assert apps[0].folder.is_relative_to(job.folder(small.lab)) and job.code


def test_every_shipped_experiment_passes_for_a_member(small, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    screen = Screen(small.lab, users.find_user(small.lab, "ana"), asset_folder("experiments"))
    for file in asset_folder("experiments").glob("*.yaml"):
        screen.file(file)
    screen.overrides(["strategy=flwr.serverapp.strategy:FedAdam", "stop.time=1.5h"], tmp_path)


def test_a_member_names_plots_and_compares_the_conditions_of_a_sweep(small):
    study = """
        base: e.yaml
        grid: {training.batch_size: [8, 16]}
        analysis:
          names: {training.batch_size=8: "Small (b = 8)"}
          plots: {Batches: ["Small (b = 8)", training.batch_size=16]}
          compare: [[training.batch_size=8, training.batch_size=16]]
    """
    answer = submit(
        small, "ana", file="s.yaml", files={"s.yaml": study, "e.yaml": small.experiment}
    )
    assert answer.status_code == 201 and not answer.json()["code"], answer.text


@pytest.mark.parametrize("slip", ["training.learning_rate=0,01", "stop.rounds=70%"])
def test_a_mistyped_number_is_not_taken_for_code(small, slip):
    answer = submit(small, "ana", text=small.experiment, overrides=[slip])
    assert answer.status_code == 400 and slip.partition("=")[0] in answer.text, answer.text


def test_a_member_starts_from_the_labs_runs_and_no_others(small, tmp_path):
    screen = Screen(small.lab, users.find_user(small.lab, "ana"), tmp_path / "uploads")
    screen.overrides([f"start_from={small.lab.runs}/last-week"], tmp_path)
    with pytest.raises(ForbiddenError, match="may not read"):
        screen.overrides([f"start_from={small.lab.runs}/../../elsewhere"], tmp_path)
    with pytest.raises(InputError, match="Give the full path of a run"):
        screen.overrides(["start_from=last-week"], tmp_path / "uploads")
    assert not screen.found_code


def test_a_submission_is_checked_planned_and_queued_once(small):
    bad = submit(small, "ana", text=small.experiment, overrides=["task.label_column=knd"])
    assert bad.status_code == 400 and "knd" in bad.json()["detail"]
    assert submit(small, "ana", text="a: [").json()["detail"].startswith("experiment.yaml, line")
    planned = submit(small, "ana", "plans", text=small.experiment, on="local").json()
    assert planned["plan"]["updates"] == 4 and not jobs.active_jobs(small.lab)
    first, again, bens = (
        submit(small, name, text=small.experiment, key="k").json() for name in ("ana", "ana", "ben")
    )
    assert (first["id"], again["id"], bens["id"]) == (1, 1, 2)
    assert (first["owner"], first["state"], first["code"]) == ("ana", "queued", False)


def test_rights_and_links_are_checked_again_when_the_job_starts(small):
    job = jobs.find_job(small.lab, submit(small, "ana", text=small.experiment).json()["id"])
    (small.data / "rows.csv").rename(small.data.with_name("private") / "rows.csv")
    (small.data / "rows.csv").symlink_to(small.data.with_name("private") / "rows.csv")
    with pytest.raises(ForbiddenError, match="may not read"):
        execute(small.lab, job)
    folders.list_folder(small.lab, str(small.data.with_name("private")))
    assert execute(small.lab, job)[0] == "finished"
    with pytest.raises(ForbiddenError, match="may not submit code"):
        execute(small.lab, job.model_copy(update={"code": True}))


def test_a_sweep_travels_with_its_base_and_code_and_no_data(small, tmp_path):
    (tmp_path / "home/sweeps").mkdir(parents=True)
    (tmp_path / "home/e.yaml").write_text(f"{small.experiment}strategy: mine:Rule\n")
    (tmp_path / "home/mine.py").write_text(RULE.format(mark=str(small.mark), word="ran"))
    (tmp_path / "home/notes.txt").touch()
    (tmp_path / "home/sweeps/s.yaml").write_text("base: ../e.yaml\nseeds: 2\n")
    body = packed(tmp_path / "home/sweeps/s.yaml", ()) | {"on": "sim"}
    assert set(body["files"]) == {"sweeps/s.yaml", "e.yaml", "mine.py"}
    assert small.client("ana").post("/api/v1/jobs", json=body).status_code == 403
    assert not small.mark.exists()
    job = small.client("cody").post("/api/v1/jobs", json=body).json()
    assert (job["kind"], job["code"]) == ("sweep", True) and small.mark.exists()


def test_the_owners_job_is_fixed_when_it_is_submitted(small, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(small.lab.root)
    (tmp_path / "e.yaml").write_text(f"{small.experiment}strategy: mine:Rule\n")
    (tmp_path / "mine.py").write_text(RULE.format(mark=str(small.mark), word="as submitted"))
    folders.unlist_folder(small.lab, str(small.data))
    assert flowerbed("submit", "../absent.yaml", "../e.yaml", "--on=sim") == 2
    said = capsys.readouterr()
    assert "Queued job 1: e, on sim" in said.out
    assert "absent.yaml was not queued" in said.err and "not running" in said.err
    (tmp_path / "e.yaml").unlink()
    (tmp_path / "mine.py").write_text("raise SystemExit")
    job = jobs.find_job(small.lab, 1)
    assert execute(small.lab, job)[0] == "finished"
    (kept,) = (small.lab.runs / job.run).glob("own/*/mine.py")
    assert "as submitted" in kept.read_text()


def test_a_job_needs_the_boards_that_the_inventory_has_when_it_starts(small):
    def write_inventory(*names):
        hosts = {name: {"ansible_host": "127.0.0.1", "ansible_port": free_port()} for name in names}
        (small.lab.root / "inventory.yaml").write_text(json.dumps({"boards": {"hosts": hosts}}))

    write_inventory("hall", "porch")
    job = jobs.find_job(
        small.lab, submit(small, "ana", text=small.experiment, on="fleet").json()["id"]
    )
    assert job.boards == boards_of(small.lab, job) == ("hall", "porch")
    write_inventory("landing", "porch")
    assert boards_of(small.lab, job) == ("landing", "porch")


def test_set_replaces_a_place_of_data_that_the_user_may_not_read(small):
    text = small.experiment.replace(f"{small.data}/rows.csv", "~/data/rows.csv")
    moved = [f"task.data={small.data}/rows.csv"]
    sweep = {"file": "s.yaml", "files": {"s.yaml": "base: e.yaml\nseeds: 1", "e.yaml": text}}
    for body in ({"text": text}, sweep):
        assert submit(small, "ana", **body).status_code == 403
        assert submit(small, "ana", overrides=moved, **body).status_code == 201
    # Loading looks for a manifest in the place that the file gives.
    for body in (
        {"text": text.replace("name: table", "manifest: m.csv"), "overrides": moved},
        {"text": text, "overrides": ["task.manifest=m.csv", *moved]},
        {"text": "base: {}\ngrid: {task.data: [~/data]}", "overrides": moved},
    ):
        assert submit(small, "ana", **body).status_code == 403
