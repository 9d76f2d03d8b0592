"""The demo, installed as users install it and run outside the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.console import browser, login_link, tab
from tests.support.needs import need_programs, need_system_tests, real_data

CHECKOUT = Path(__file__).parents[2]
STRATEGIES = ("fedavg", "fedasync", "balanced")


def install(source, folder):
    """Install Flowerbed alone into a new virtualenv that borrows this one's other packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", source], check=True)
    # A folder named in a .pth file has its own .pth files ignored, so the checkout stays unseen.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin/flowerbed"


@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_compares_three_private_runs(tmp_path, source):
    need_system_tests()
    need_programs("git", "chromium")
    if source == "wheel":
        build = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, CHECKOUT]
        subprocess.run(build, check=True)
        command = [install(next(tmp_path.glob("*.whl")), tmp_path / "venv"), "demo"]
    else:
        flowerbed = install(f"git+{CHECKOUT.as_uri()}", tmp_path / "venv")
        command = [flowerbed, "demo", "--data", real_data("crema-d")]
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    log, folder = tmp_path / "demo.log", tmp_path / "my demo"
    with ExitStack() as stack:
        output = stack.enter_context(log.open("w"))
        options = {"cwd": tmp_path, "env": environment, "stdout": output, "stderr": output}
        demo = stack.enter_context(subprocess.Popen([*command, "--out", folder.name], **options))
        stack.callback(demo.kill)
        if source == "wheel":
            with browser(tmp_path) as chromium, tab(chromium, login_link(demo, log)) as page:
                expect(page.get_by_role("link", name="fedavg").first).to_be_visible()
                expect(page.locator("main")).to_contain_text("synthetic data")
                assert not (folder / "balanced/summary.json").exists()
        assert demo.wait() == 0, log.read_text()

    said = log.read_text()
    assert ("synthetic" in said.lower()) == (source == "wheel")
    report = (folder / "report.html").read_text()
    assert all(name in report for name in STRATEGIES) and "emulated" in report
    runs = {name: json.loads((folder / name / "summary.json").read_text()) for name in STRATEGIES}
    scores, epsilons, advice = said.splitlines()[-3:]
    for run in runs.values():
        assert f"{run['accuracy']:.1%}" in scores
        assert run["privacy"]["max_epsilon"] <= 2 and not run["privacy"]["conditions"]
    assert "δ = 1e-05" in epsilons and (folder / "report.html").as_uri() in advice
    slowest, *_, fastest = runs["fedasync"]["devices"]
    assert fastest["updates"] > slowest["updates"]
    assert fastest["privacy"]["epsilon"] > slowest["privacy"]["epsilon"]
