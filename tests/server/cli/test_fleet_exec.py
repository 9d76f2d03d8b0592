"""`fleet exec` through Ansible itself, with this computer as the board."""

from tests.support.command import flowerbed
from tests.support.needs import need_programs


def test_a_command_that_succeeds_keeps_both_of_its_streams(tmp_path, capsys):
    need_programs("ssh", "/usr/bin/python3")
    (tmp_path / "hosts.ini").write_text("[boards]\nlocalhost ansible_connection=local\n")
    assert flowerbed("fleet", "exec", "-i", tmp_path, "echo said; echo warned >&2") == 0
    assert capsys.readouterr() == ("localhost: said\n", "localhost: warned\n")
