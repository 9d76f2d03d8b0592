"""`flowerbed serve` and its jobs as real processes, over real sockets."""

import json
import os
import signal
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import psutil
import pytest

from flowerbed_server.api import load_run
from flowerbed_server.runs.store import read_events
from flowerbed_server.unattended.channels import Notice, masked_address
from flowerbed_server.unattended.notifier import Brief, notifying
from flowerbed_server.web import notices
from flowerbed_server.web.queue import jobs
from flowerbed_server.web.serving import Endpoint
from flowerbed_server.web.tls import own_certificate
from tests.support.command import flowerbed
from tests.support.links import until
from tests.support.pages import ROOT
from tests.support.service import SmallLab, runner_of


@pytest.fixture
def small(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = SmallLab(tmp_path)
    yield small
    small.kill_jobs()


@pytest.fixture
def chat():
    """A webhook on loopback, and what was posted to it."""
    posted = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"json://me:hunter2@127.0.0.1:{server.server_port}/hook", posted
        server.shutdown()


def kinds(folder):
    head = folder / "run.head"
    return [event.kind for event in read_events(folder)] if head.exists() else []


def frozen_after_new_updates(small, job):
    """Return the job's process, halted so that it cannot finish."""
    folder = small.lab.runs / job.run
    before = kinds(folder).count("update_received")
    until(lambda: kinds(folder).count("update_received") > before, seconds=280)
    os.kill(pid := runner_of(job, small.lab), signal.SIGSTOP)
    return psutil.Process(pid)


@pytest.mark.timeout(1200)
def test_no_job_is_lost_or_run_twice(small, chat, monkeypatch, capsys):
    lab, (address, posted) = small.lab, chat
    notices.add_address(lab, address)
    Path("long.yaml").write_text(small.experiment.replace("rounds: 2", "rounds: 400"))
    Path("short.yaml").write_text(small.experiment)
    Path("sweep.yaml").write_text("base: short.yaml\n")
    monkeypatch.setenv("FLOWERBED_TOKEN", small.tokens["ana"])
    with small.served() as service:
        assert flowerbed("submit", "long.yaml", "--on=sim", f"--lab={service.url}") == 0
        first = frozen_after_new_updates(small, job := jobs.find_job(lab, 1))
        assert flowerbed("submit", "sweep.yaml", "--on=sim", f"--lab={service.url}") == 0
        assert small.over_http(service, "vic").get("/api/v1/jobs").status_code == 200
        if sys.platform == "linux":
            assert "torch" not in Path(f"/proc/{service.pid}/maps").read_text()
    with small.served() as service:  # the first was killed, and its job is taken over
        until(lambda: "job 1 (long) of ana" in jobs.find_job(lab, 2).message, seconds=60)
        assert small.over_http(service).get("/healthz").status_code == 200
        assert runner_of(job, lab) == first.pid
    first.kill()  # a power cut
    with small.served():
        second = frozen_after_new_updates(small, job)
    second.terminate()  # a shutdown
    second.resume()
    small.awaited(1, "queued")
    with small.served():
        small.awaited(2, "finished")
        until(lambda: len(posted) == 2, seconds=100)
    summary = json.loads((lab.runs / job.run / "summary.json").read_text())
    assert (summary["status"], summary["rounds"], summary["updates"]) == ("finished", 400, 800)
    assert kinds(lab.runs / job.run).count("run_created") == 1
    assert len(list(lab.runs.iterdir())) == 2
    assert [(each["title"], each["type"]) for each in posted] == [
        ("Flowerbed: job 1 (long) of ana finished", "success"),
        ("Flowerbed: job 2 (sweep) of ana finished", "success"),
    ]
    monkeypatch.chdir(lab.root)
    assert flowerbed("queue", "log", 1) == 0
    assert capsys.readouterr().out.count("starting job 1") == 3


@pytest.mark.timeout(900)
def test_over_tls_an_app_needs_the_right_to_code_and_is_stopped(small, monkeypatch, capsys):
    certificate = own_certificate(small.lab, ["localhost"])
    assert certificate == own_certificate(small.lab, ["LOCALHOST"])
    assert certificate.key.stat().st_mode & 0o077 == 0
    with small.served(f"--certificate={certificate.file}", f"--key={certificate.key}") as service:
        trust = ssl.create_default_context(cafile=certificate.file)
        browser = small.over_http(service, verify=trust)
        assert "secure" in browser.get(service.link).headers["set-cookie"].lower()
        assert browser.get("/api/v1/session").json()["name"] == "owner"
        assert browser.get("/healthz", headers={"host": "other.example"}).status_code == 400
        with pytest.raises(httpx.TransportError):
            browser.get(f"{service.url.replace('https', 'http')}/healthz")
        again = [sys.executable, "-m", "flowerbed_server.cli", "serve", "--port=0"]
        refused = subprocess.run(again, cwd=small.lab.root, capture_output=True, timeout=200)
        assert b"already being served" in refused.stderr

        monkeypatch.setenv("FLOWERBED_LAB", service.url)
        monkeypatch.setenv("FLOWERBED_TOKEN", small.tokens["ana"])
        assert flowerbed("queue") == 1
        assert "FLOWERBED_LAB_CERTIFICATE" in capsys.readouterr().err
        monkeypatch.setenv("FLOWERBED_LAB_CERTIFICATE", str(certificate.file))
        words = [
            "submit",
            ROOT / "examples/numpy-app",
            "--on=sim",
            "-c",
            "num-server-rounds=9999",
        ]
        assert flowerbed(*words) == 2
        monkeypatch.setenv("FLOWERBED_TOKEN", small.tokens["cody"])
        assert flowerbed(*words) == 0
        run = small.lab.runs / jobs.find_job(small.lab, 1).run
        until(lambda: any(run.glob("checkpoints/model-*")), seconds=280)
        assert flowerbed("queue", "stop", 1) == 0
        assert small.awaited(1, "stopped").message.startswith("Stopped by cody.")
        assert load_run(run).curve and (run / "model.safetensors").exists()


def test_any_host_but_loopback_gets_tls(small):
    assert (
        Endpoint("::1", 1).secured(small.lab) is Endpoint("localhost", 1).secured(small.lab) is None
    )
    for endpoint in (Endpoint("0.0.0.0", 1, ("Lab.example",)), Endpoint("lab.example", 1)):
        certificate = endpoint.secured(small.lab)
        assert "lab.example" in certificate.names
        assert endpoint.publish(small.lab, certificate, 1).lower() == "https://lab.example:1"


def test_a_direct_run_and_the_lab_notify_through_apprise(small, chat, monkeypatch, capsys):
    address, posted = chat
    brief = Brief(channel=address, folder=Path("night"), stall_seconds=600)
    with notifying(brief, pytest.fail) as ending:
        ending.append(Notice(event="failed", message="ε <b>"))
    assert [(each["message"], each["type"]) for each in posted] == [
        ("night failed. ε <b>", "failure")
    ]
    monkeypatch.chdir(small.lab.root)
    for text, status in ((address, 0), ("nosuch://x", 2), ("touch x", 2)):
        Path("address").write_text(f"{text}\n")
        with Path("address").open() as piped:
            monkeypatch.setattr(sys, "stdin", piped)
            assert flowerbed("notify", "add") == status
    assert flowerbed("notify", "list") == flowerbed("notify", "test") == 0
    assert len(posted) == 2 and "hunter2" not in "".join(capsys.readouterr())


def test_a_webhooks_path_is_masked():
    assert masked_address("json://127.0.0.1:81/hooks/hunter2") == "json://127.0.0.1:81/..."
