"""The first-boot files of Ubuntu, and of Raspberry Pi OS from Trixie on."""

from typing import Any

import yaml

from flowerbed_server.fleet.cards.announcements import AVAHI, LINKS, RESOLVED
from flowerbed_server.fleet.cards.first_boot import FirstBoot, Wifi

_SHELL = "/bin/bash"
_GROUPS = "adm,sudo,video"


def cloud_init_files(boot: FirstBoot, *, pi_os: bool) -> dict[str, str]:
    return {
        "user-data": "#cloud-config\n" + _dump(_user_data(boot, pi_os)),
        "network-config": _dump({"network": _network(boot.wifi, pi_os)}),
    }


def _user_data(boot: FirstBoot, pi_os: bool) -> dict[str, Any]:
    if pi_os:
        # Its images have a user "pi" already, whose shell and groups cloud-init leaves as they are.
        commands = [["usermod", "--shell", _SHELL, "--append", "--groups", _GROUPS, boot.user]]
        commands.append(["systemctl", "enable", "--now", "ssh"])
        if boot.wifi:  # which also unblocks the radio
            commands.append(["raspi-config", "nonint", "do_wifi_country", boot.wifi.country])
    else:
        # The links are up by now, so their new settings would only count from the next boot.
        commands = [["systemctl", "restart", "systemd-resolved"]]
        commands += [["sh", "-c", f"resolvectl mdns {link} yes || true"] for link in LINKS]
    user = {
        "name": boot.user,
        "groups": _GROUPS,
        "shell": _SHELL,
        "lock_passwd": True,
        "sudo": "ALL=(ALL) NOPASSWD:ALL",
        "ssh_authorized_keys": list(boot.ssh_keys),
    }
    files = AVAHI if pi_os else RESOLVED
    return {
        "hostname": boot.hostname,
        "manage_etc_hosts": True,
        "users": [user],
        "ssh_pwauth": False,
        "write_files": [{"path": path, "content": text} for path, text in files.items()],
        "runcmd": commands,
    }


def _network(wifi: Wifi | None, pi_os: bool) -> dict[str, Any]:
    network: dict[str, Any] = {
        "version": 2,
        "renderer": "NetworkManager" if pi_os else "networkd",
        "ethernets": {"eth0": {"dhcp4": True, "optional": True}},
    }
    if wifi:
        point: dict[str, Any] = {"password": wifi.key} if wifi.key else {}
        point |= {"hidden": True} if wifi.hidden else {}
        radio = {"dhcp4": True, "optional": True, "access-points": {wifi.ssid: point}}
        if pi_os:  # early Ubuntu 22.04 rejects this key, and has the kernel's command line
            radio["regulatory-domain"] = wifi.country
        network["wifis"] = {"wlan0": radio}
    return network


def _dump(document: dict[str, Any]) -> str:
    return yaml.safe_dump(document, sort_keys=False, width=10_000)
