import time

import pytest

from flowerbed_server.fleet.provision.checks import check_facts, check_sudo
from flowerbed_server.fleet.provision.planning import memory_limit_bytes
from tests.support import board_trees as trees
from tests.support.board_trees import facts_of


def concerns(facts):
    return {f.check: f for f in check_facts(facts, time.time()) if f.result != "ok"}


@pytest.mark.parametrize(
    ("tree", "profile", "userland", "zram"),
    [
        (trees.PI3B_PI_OS, "pi3b", "aarch64", "available"),
        (trees.PI3B_PLUS_UBUNTU, "pi3b-plus", "aarch64", None),
        (trees.PI4_2GB, None, "aarch64", "available"),
        (trees.PI4_4GB, "pi4-4gb", "aarch64", "available"),
        (trees.PI4_8GB, "pi4-8gb", "aarch64", "available"),
        (trees.HUMMINGBOARD, "hummingboard", "aarch64", None),
        (trees.X86_BOX, None, "x86_64", None),
    ],
)
def test_each_target_is_recognised_and_fit(tmp_path, tree, profile, userland, zram):
    facts = facts_of(tree, tmp_path)
    assert (facts.profile, facts.userland, facts.zram) == (profile, userland, zram)
    assert all(finding.result != "fail" for finding in concerns(facts).values())


def test_a_pc_is_named_by_its_firmware_not_its_cpu(tmp_path):
    assert facts_of(trees.X86_BOX, tmp_path).model == "Intel(R) Client Systems NUC8i5BEH"


def test_a_32_bit_system_on_a_64_bit_kernel_fails(tmp_path):
    (finding,) = concerns(facts_of(trees.PI4_32_BIT, tmp_path)).values()
    assert (finding.result, finding.detail) == ("fail", "32-bit ARM")
    assert "Flash 64-bit" in finding.remedy


def test_a_32_bit_processor_is_not_told_to_flash_64_bits(tmp_path):
    found = concerns(facts_of(trees.HUMMINGBOARD_IMX6, tmp_path, glibc="2.24"))
    for check in ("64-bit userland", "glibc"):
        assert found[check].result == "fail"
        assert "no image will help" in found[check].remedy


def test_a_hummingboard_is_not_told_to_flash_a_pis_image(tmp_path):
    remedy = concerns(facts_of(trees.HUMMINGBOARD, tmp_path, glibc="2.24"))["glibc"].remedy
    assert "Debian" in remedy and "Raspberry" not in remedy


def test_what_cannot_be_read_is_unknown_and_not_ok(tmp_path):
    found = concerns(facts_of(trees.X86_BOX, tmp_path, wifi_power_saving={"wlan0": None}))
    assert set(found) == {"under-voltage", "temperature", "Wi-Fi power saving"}
    assert {finding.result for finding in found.values()} == {"unknown"}


def test_stock_pi_os_gets_its_three_warnings(tmp_path):
    found = concerns(facts_of(trees.PI3B_PI_OS, tmp_path))
    assert set(found) == {"memory cgroup", "under-voltage", "Wi-Fi power saving"}
    assert "cgroup_enable=memory" in found["memory cgroup"].remedy
    assert "since boot" in found["under-voltage"].detail


def test_under_voltage_is_read_from_hwmon_where_the_firmware_is_silent(tmp_path):
    assert "now" in concerns(facts_of(trees.PI3B_PLUS_UBUNTU, tmp_path))["under-voltage"].detail


@pytest.mark.parametrize(
    ("files", "changes", "check", "result"),
    [
        ({"proc/mounts": "/dev/mmcblk0p2 / ext4 ro,noatime 0 0\n"}, {}, "disk", "fail"),
        ({"proc/meminfo": trees.meminfo(230_000)}, {}, "RAM", "fail"),
        ({"sys/fs/cgroup/memory.max": "268435456\n"}, {}, "RAM", "fail"),
        ({}, {"free_bytes": 10**9}, "disk", "fail"),
        ({}, {"glibc": "2.27"}, "glibc", "fail"),
        ({}, {"glibc": None}, "glibc", "fail"),
        ({}, {"time": 1.6e9}, "clock", "warn"),
    ],
)
def test_one_fault_gives_one_finding_with_a_remedy(tmp_path, files, changes, check, result):
    (finding,) = concerns(facts_of(trees.PI4_4GB | files, tmp_path, **changes)).values()
    assert (finding.check, finding.result) == (check, result)
    assert finding.remedy


def test_a_512_mb_board_is_accepted_and_its_agent_gets_about_320_mb(tmp_path):
    facts = facts_of(trees.PI4_4GB | {"proc/meminfo": trees.meminfo(427_000)}, tmp_path)
    assert not concerns(facts)
    assert memory_limit_bytes(facts.memory_bytes) == 304 * 2**20
    assert memory_limit_bytes(906 * 2**20) == 672 * 2**20


def test_an_empty_tree_is_unfit_but_no_crash(tmp_path):
    assert {"64-bit userland", "RAM", "systemd"} <= set(concerns(facts_of({}, tmp_path)))


def test_zram_is_left_alone_where_it_is_on_or_the_hosts(tmp_path):
    swapping = trees.PI4_4GB | {"proc/swaps": "Filename\n/dev/zram0 partition 524284 0 100\n"}
    assert facts_of(swapping, tmp_path / "a").zram == "on"
    assert facts_of(trees.PI4_4GB | {"run/systemd/container": "other"}, tmp_path / "b").zram is None


def test_the_sudo_check_leaves_out_ansibles_prefix():
    assert check_sudo("Task failed: Missing sudo password").detail == "Missing sudo password"
