"""From a blank card to a finished run, by the commands of docs/tutorials/first-run.md."""

import json

from tests.support.boards.commands import wait_for
from tests.support.cards import flashed_card
from tests.support.lab import agent_property
from tests.vm.setting import BOARD, STEPS_AN_UPDATE, assert_tuned, radio_bytes

# As card/root/etc/access-point/hostapd.conf has them.
NETWORK, PASSWORD = "Flower lab", 'a "simulated" radio'
PROMETHEUS_PORT = 9090
# A Pi's radio starts with power saving on, and Ubuntu turns it on again at each connection.
_SAVE_POWER = """
printf '[connection]\\nwifi.powersave=3\\n' > /etc/NetworkManager/conf.d/default-powersave-on.conf
nmcli general reload conf && iw dev wlan0 set power_save on
"""


def boot_a_new_card(setting, laptop, *options):
    board = setting.board
    laptop.flowerbed("init", "lab", cwd=setting.home)
    laptop.write_experiment()
    card = flashed_card(setting.home, "trixie")
    settings = [f"--name={BOARD}", f"--wifi={NETWORK}", "--country=GB", *options]
    key = f"--ssh-key={setting.key}.pub"
    laptop.flowerbed("fleet", "image", card, *settings, key, input=f"{PASSWORD}\n")
    board.power_on()
    board.wait_until("ip route | grep -q wlan0", 300)


def first_boot(setting):
    """cloud-init applies `fleet image`'s files, and the board joins WPA2 and is discovered."""
    board, laptop = setting.board, setting.laptop
    boot_a_new_card(setting, laptop)
    status = json.loads(board.run("cloud-init status --format=json", check=False).stdout)
    assert (status["status"], status["errors"]) == ("done", []), status
    assert not status["recoverable_errors"], status
    assert board.run("hostname").stdout == f"{BOARD}\n"
    assert "country GB" in board.run("iw reg get").stdout
    assert "wlan0:connected" in board.run("nmcli -t -f DEVICE,STATE device").stdout
    link = board.run("wpa_cli -i wlan0 status").stdout
    assert all(line in link for line in ("key_mgmt=WPA2-PSK", "pairwise_cipher=CCMP")), link
    routes = json.loads(board.run("ip -j route").stdout)
    assert {route["dev"] for route in routes} == {"wlan0"}
    (found,) = laptop.listed("fleet", "discover", "--seconds=10")
    assert (found["name"], found["standing"]) == (BOARD, "listed")
    assert found["address"] == routes[-1]["prefsrc"]


def provision(setting):
    """`check` finds what a new board lacks, and `provision` gives it that over the radio."""
    board, laptop = setting.board, setting.laptop
    board.run(_SAVE_POWER)
    problems = {name for name, row in laptop.findings().items() if row["result"] == "warn"}
    assert problems == {"clock", "Wi-Fi power saving"}, problems
    laptop.build_bundle()
    before = radio_bytes(board)
    laptop.flowerbed("fleet", "provision")
    received = radio_bytes(board) - before
    print(f"The radio received {received / 1e6:.0f} MB.")
    assert received > 50e6
    assert agent_property(board, "SubState") == "running"
    assert abs(board.seconds_ahead()) < 30
    assert_tuned(board)


def private_run(setting):
    """A private run finishes, and Prometheus reads the same from the board as the run records."""
    board, laptop = setting.board, setting.laptop
    laptop.flowerbed("monitor", "up", f"--prometheus-port={PROMETHEUS_PORT}")
    try:
        device = laptop.start_run("first", "stop.rounds=2").finish(board)
        assert (device["updates"], device["charged"]) == (2, 2 * STEPS_AN_UPDATE), device
        wait_for(lambda: _scraped(setting, "agent_updates_total") == 2, "a scrape", pause_seconds=5)
        assert abs(_scraped(setting, "agent_epsilon") - device["privacy"]["epsilon"]) < 0.01
        assert -100 < _scraped(setting, "board_wifi_signal_dbm") < 0
        assert 500 * 2**20 < _scraped(setting, "board_swap_size_bytes") <= 512 * 2**20
        assert 650 * 2**20 < _scraped(setting, "board_memory_size_bytes") < 750 * 2**20  # its limit
        assert _scraped(setting, "board_temperature_celsius") is None  # it has no sensor
    finally:
        laptop.flowerbed("monitor", "down")


def _scraped(setting, metric):
    query = f'last_over_time(flowerbed_{metric}{{device="{BOARD}",job="flowerbed-boards"}}[5m])'
    server = f"http://127.0.0.1:{PROMETHEUS_PORT}"
    said = setting.network.run(["promtool", "query", "instant", "-o", "json", server, query]).stdout
    return next((float(series["value"][1]) for series in json.loads(said)), None)
