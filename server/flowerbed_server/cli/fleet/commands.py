"""Gathers the commands under `flowerbed fleet`."""

from flowerbed_server.cli.fleet.adopt import adopt
from flowerbed_server.cli.fleet.bench import bench
from flowerbed_server.cli.fleet.budget import budget
from flowerbed_server.cli.fleet.check import check
from flowerbed_server.cli.fleet.deploy import deploy
from flowerbed_server.cli.fleet.discover import discover
from flowerbed_server.cli.fleet.exec import exec_
from flowerbed_server.cli.fleet.identify import identify
from flowerbed_server.cli.fleet.image import image
from flowerbed_server.cli.fleet.logs import logs
from flowerbed_server.cli.fleet.models import models
from flowerbed_server.cli.fleet.playbooks import playbooks
from flowerbed_server.cli.fleet.point import point
from flowerbed_server.cli.fleet.provision import provision
from flowerbed_server.cli.fleet.reboot import reboot
from flowerbed_server.cli.fleet.replace import replace
from flowerbed_server.cli.fleet.reset import reset
from flowerbed_server.cli.fleet.revoke import revoke
from flowerbed_server.cli.fleet.shape import shape
from flowerbed_server.cli.fleet.shutdown import shutdown
from flowerbed_server.cli.fleet.status import status
from flowerbed_server.cli.shared.registering import command_group

_COMMANDS = (
    *(image, discover, check, provision, status, budget, logs, point, shape, identify),
    *(bench, deploy, models, exec_, reboot, shutdown, replace, revoke, reset, adopt, playbooks),
)
app = command_group("Operate the boards. Example: flowerbed fleet provision", *_COMMANDS)
