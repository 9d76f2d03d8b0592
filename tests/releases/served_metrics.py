"""Scrapes an agent with every sensor, and a run in which everything happens."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from flowerbed.privacy.releases import Budget
from flowerbed.protocol.measures import DeviceInfo, Reason, Resources, Work
from flowerbed.strategy import Finding
from flowerbed_client.privacy_status import PrivacyStatus, write_privacy_status
from flowerbed_client.telemetry import Telemetry
from flowerbed_server import events
from flowerbed_server.monitoring.run_metrics import RunMetrics
from tests.support.monitored_events import closed, created, scored, spent, update
from tests.support.sensors import HOT_PI, agent_settings, write_tree


def metric_families():
    return [
        family
        for text in (_of_an_agent(), _of_a_run())
        for family in text_string_to_metric_families(text.decode())
    ]


def _of_an_agent():
    cap = Budget(epsilon=50, delta=1e-5)
    status = PrivacyStatus(
        epsilon=2,
        delta=1e-5,
        accountant="rdp",
        unit="group",
        budget=8,
        guaranteed=True,
        cap=cap,
        lifetime_epsilon=12,
    )
    with TemporaryDirectory() as name:
        write_privacy_status(folder := Path(name), status)
        root = write_tree(
            folder / "root", HOT_PI | {f"proc/{os.getpid()}/status": "VmSwap: 1 kB\n"}
        )
        telemetry = Telemetry(agent_settings(folder, system_root=root, cap=cap))
        telemetry.record_work("training", Work(seconds=3, cpu_user_seconds=2, cpu_system_seconds=0))
        return generate_latest(telemetry)


def _of_a_run():
    metrics = RunMetrics(created(["a"], privacy={"noise_multiplier": 1, "budget": 8}))
    of_a = {"at": 1, "device": "a"}
    resources = Resources(memory_used_bytes=1, memory_total_bytes=2)
    for event in (
        events.DeviceJoined(**of_a, info=DeviceInfo()),
        events.DevicePrepared(
            **of_a, train_records=8, test_records=2, engine="plain", noise_multiplier=1
        ),
        events.TrainingBegan(at=1),
        events.TrainingAssigned(**of_a, instruction_id="i", version=0, noise_multiplier=1),
        update("a", throttled=True, loss=1),
        closed(1, "a"),
        spent("a", 1),
        scored(1, 8, a=(9, 1)),
        events.ResourcesSampled(**of_a, resources=resources),
        events.TrainingAbandoned(**of_a, instruction_id="j"),
        events.DeviceDropped(**of_a, reason=Reason.CRASH),
        events.FindingsMade(at=1, version=1, findings=[Finding(name="n", subject="a", value=1)]),
    ):
        metrics.observe(event)
    return metrics.render()
