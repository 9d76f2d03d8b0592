"""The life of one fleet, from bare boards to reset. Each test starts where the last one ended.

The chapters are collected here, in order, so that one process runs them on one shelf.
"""

import pytest

from tests.system.fleet import (
    budgets,
    console,
    deploying,
    encoding,
    leaving,
    nights,
    provisioning,
    running,
    upgrading,
)
from tests.system.fleet.setting import bare_lab

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with bare_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


TestProvisioning = provisioning.Provisioning
TestRunning = running.Running
TestBudgets = budgets.Budgets
TestEncoding = encoding.Encoding
TestDeploying = deploying.Deploying
TestNights = nights.Nights
TestUpgrading = upgrading.Upgrading
TestPractice = budgets.Practice
TestConsole = console.Console
TestLeaving = leaving.Leaving
