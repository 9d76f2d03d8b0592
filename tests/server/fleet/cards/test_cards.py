"""`fleet image`, and the inventory entries that it and `fleet discover` add."""

import io
import json
import re
import subprocess

import jsonschema
import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from flowerbed.errors import InputError
from flowerbed_server.assets import asset_folder
from flowerbed_server.fleet.inventory.editing import add_boards, entry_lines
from flowerbed_server.fleet.inventory.reading import read_boards
from flowerbed_server.fleet.operations.new_workspace import create_workspace
from flowerbed_server.fleet.workspace import Workspace
from tests.support.caches import lasting_cache
from tests.support.cards import COMMAND_LINE, flashed_card
from tests.support.command import flowerbed
from tests.support.needs import need_programs, need_system_tests

# The test vector of IEEE 802.11i, annex H.4.
SSID, PASSWORD = "ThisIsASSID", "ThisIsAPassword"
KEY = "0dc0d6eb90555ed6419756b9a15ec3e3209b63df707dd508d14581f8982721af"
WIFI = (f"--wifi={SSID}", "--country=it")


@pytest.fixture
def image(tmp_path, monkeypatch):
    create_workspace(tmp_path / "lab")
    monkeypatch.chdir(tmp_path / "lab")
    monkeypatch.setenv("HOME", str(tmp_path))
    form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    public = ed25519.Ed25519PrivateKey.generate().public_key().public_bytes(*form)
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/id_ed25519.pub").write_bytes(public + b" me@laptop\r\n")

    def image(card, *options, typed=f"{PASSWORD}\n"):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        return flowerbed("fleet", "image", card, "--name=hall", *options)

    return image


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def cloud_inits_schema():
    """Debian's package is only unpacked, so nothing of cloud-init runs."""
    need_system_tests()
    need_programs("apt-get", "dpkg-deb")
    folder = lasting_cache() / "cloud-init"
    if not list(folder.rglob("schema-cloud-config-v1.json")):
        folder.mkdir(exist_ok=True)
        script = "apt-get download -qq cloud-init && dpkg-deb -x cloud-init_*.deb ."
        subprocess.run(["sh", "-c", script], cwd=folder, check=True, timeout=200)
    schema = json.loads(next(folder.rglob("schema-cloud-config-v1.json")).read_text())
    return jsonschema.Draft4Validator(schema), schema


@pytest.mark.parametrize("system", ["ubuntu", "trixie"])
def test_cloud_inits_own_schema_accepts_the_user_data(image, tmp_path, cloud_inits_schema, system):
    validator, schema = cloud_inits_schema
    card = flashed_card(tmp_path, system)
    assert image(card, *WIFI, "--hidden") == 0
    text = (card / "user-data").read_text()
    told = yaml.safe_load(text)
    assert text.startswith("#cloud-config\n")
    validator.validate(told)
    known = {key for part in schema["$defs"].values() for key in part.get("properties", ())}
    assert set(told) <= known  # the schema itself lets unknown keys pass
    assert not validator.is_valid(told | {"users": [told["users"][0] | {"ssh_keys": []}]})


@pytest.mark.parametrize("system", ["ubuntu", "trixie", "bookworm"])
def test_the_card_gets_the_wifis_key_and_nothing_gets_its_password(image, tmp_path, capsys, system):
    card = flashed_card(tmp_path, system)
    assert image(card, "--wifi=Old", "--country=US", typed="\n") == 0
    assert image(card, *WIFI) == 0
    said = "".join(capsys.readouterr()).encode()
    assert not [text for text in (said, *contents(tmp_path).values()) if PASSWORD.encode() in text]
    (holder,) = [file for file, text in contents(tmp_path).items() if KEY.encode() in text]
    assert KEY.encode() not in said
    assert not holder.stat().st_mode & 0o077
    if system != "bookworm":
        radio = yaml.safe_load(holder.read_text())["network"]["wifis"]["wlan0"]
        assert radio["access-points"] == {SSID: {"password": KEY}}
    (line,) = (card / "cmdline.txt").read_text().splitlines()
    assert line.startswith(f"{COMMAND_LINE} cgroup_enable=memory cfg80211.ieee80211_regdom=IT")
    assert (line.count("regdom"), line.count("systemd.run=")) == (1, system == "bookworm")
    assert [(b.name, b.host) for b in read_boards(Workspace.find())] == [("hall", "hall.local")]


def test_the_memory_cgroup_is_turned_on_beside_the_owners_own_options(image, tmp_path):
    card = flashed_card(tmp_path, "trixie")
    (card / "cmdline.txt").write_text("rootwait cgroup_enable=cpuset\r\n")
    assert image(card) == image(card) == 0
    wanted = "rootwait cgroup_enable=cpuset cgroup_enable=memory\n"
    assert (card / "cmdline.txt").read_text() == wanted


def test_pi_oss_existing_user_gets_a_shell_before_ssh_starts(image, tmp_path):
    card = flashed_card(tmp_path, "trixie")
    assert image(card) == 0
    commands = yaml.safe_load((card / "user-data").read_text())["runcmd"]
    assert " ".join(commands[0]) == "usermod --shell /bin/bash --append --groups adm,sudo,video pi"


@pytest.mark.parametrize(
    ("options", "typed", "words"),
    [
        (["--name=Hall_1"], "", "cannot be a host name"),
        (["--user=root"], "", "--user cannot be"),
        (["--wifi=Lab"], "", "--country"),
        (["--wifi=Lab", "--country=UK"], "", "ISO 3166"),
        (["--wifi=a\nb", "--country=GB"], "", "printable"),
        (WIFI, "short\n", "8 to 63"),
        (WIFI, "", "standard input"),
        (["--ssh-key=inventory.yaml"], "", "not an OpenSSH public key"),
        (["--ssh-key=../private"], "", "private key"),
    ],
)
def test_bad_input_changes_nothing(image, tmp_path, capsys, options, typed, words):
    card = flashed_card(tmp_path, "ubuntu")
    (tmp_path / "private").write_text("-----BEGIN OPENSSH PRIVATE KEY-----\n")
    before = contents(tmp_path)
    assert image(card, *options, typed=typed) == 2
    assert words in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_only_ordinary_files_of_a_boot_partition_are_written(image, tmp_path, capsys):
    card = flashed_card(tmp_path, "ubuntu")
    for wrong in ("/dev/null", card / "config.txt", tmp_path):
        assert image(wrong) == 2
    assert "is a device" in capsys.readouterr().err
    (tmp_path / "disk").write_text("untouched")
    (card / "user-data").unlink()
    (card / "user-data").symlink_to(tmp_path / "disk")
    assert image(card) == 0
    assert (tmp_path / "disk").read_text() == "untouched"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "# mine\r\nboards:\r\n    hosts:\r\n        a:  # first\r\n    vars: {x: 1}"),
        ("a.yaml", "# mine\nboards:\n  children:\n    slow:\n      hosts:\n        a:\n"),
        ("a.yml", "all:\n  children:\n    boards:\n      hosts:\n        a:\n# mine\n  vars:\n"),
        ("a.yml", "# mine\n---\nboards:\n  hosts:\n    a:\n  vars:\n    b: yes\n    c: 0644\n"),
        ("a.ini", "# mine\n[boards]\na\n\n[boards:vars]\nx=1\n"),
    ],
)
def test_an_entry_joins_any_layout_and_every_line_stays(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    workspace = Workspace.find(tmp_path / name)
    add_boards(workspace, {"no": {"ansible_host": "192.0.2.7", "note": "it's: {a}"}})
    assert {b.name: b.host for b in read_boards(workspace)} == {"a": "a", "no": "192.0.2.7"}
    rest = iter(workspace.inventory.read_bytes().decode().splitlines(keepends=True))
    assert all(any(each.startswith(line) for each in rest) for line in text.splitlines(True))


def test_an_inventory_that_cannot_take_an_entry_is_left_alone(tmp_path):
    (tmp_path / "a.json").write_text('{"boards": {"hosts": {"a": null}}}')
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"yourself: b: \{ansible_host: b.local\}"):
        add_boards(Workspace.find(tmp_path / "a.json"), {"b": {"ansible_host": "b.local"}})
    assert contents(tmp_path) == before


def test_a_keys_path_never_becomes_a_template(image, tmp_path, capsys):
    card, key = flashed_card(tmp_path, "ubuntu"), tmp_path / "{{ 7 }}"
    key.touch()
    (tmp_path / ".ssh/id_ed25519.pub").rename(f"{key}.pub")
    before = contents(tmp_path)
    assert image(card, f"--ssh-key={key}.pub") == 2
    assert "template" in capsys.readouterr().err
    assert contents(tmp_path) == before


@pytest.mark.parametrize("text", ["2027-13-45", "0x_", "no", "1:30", "1_0", "1.5", "/home/🌱/key"])
def test_an_entrys_text_stays_that_text(tmp_path, text):
    (line,) = entry_lines(Workspace(tmp_path / "a.yaml", tmp_path), {text: {"note": text}})
    assert yaml.safe_load(line) == {text: {"note": text}}


@pytest.mark.parametrize("service", ["agent", "announcer"])
def test_no_service_can_read_the_first_boot_files(service):
    unit = asset_folder("provisioning") / f"roles/agent/templates/flowerbed-{service}.service.j2"
    assert re.search(r"(?m)^InaccessiblePaths=.*-/boot$", unit.read_text())
