"""Users, and the folders from which their jobs may read."""

from fastapi import APIRouter

from flowerbed.values import Value
from flowerbed_server.web import folders, users
from flowerbed_server.web.access import Admin, ThisLab, Viewer
from flowerbed_server.web.guard import API
from flowerbed_server.web.lab import OWNER
from flowerbed_server.web.queue.control import cancel_all_of
from flowerbed_server.web.refusals import ForbiddenError
from flowerbed_server.web.users import Role, User

router = APIRouter(prefix=API)


class Rights(Value):
    role: Role | None = None
    code: bool | None = None


class Token(Value):
    token: str


class Folder(Value):
    path: str


@router.get("/users")
def list_users(lab: ThisLab, _: Admin) -> dict[str, list[User]]:
    return {"users": users.list_users(lab)}


@router.post("/users", status_code=201)
def add_user(lab: ThisLab, _: Admin, user: User) -> Token:
    return Token(token=users.add_user(lab, user))


@router.patch("/users/{name}")
def change_user(lab: ThisLab, _: Admin, name: str, rights: Rights) -> User:
    return users.change_user(lab, name, rights.role, rights.code)


@router.delete("/users/{name}")
def remove_user(lab: ThisLab, admin: Admin, name: str) -> User:
    user = users.remove_user(lab, name)
    cancel_all_of(lab, admin, users.as_removed(user.name))
    return user


@router.post("/users/{name}/token")
def replace_token(lab: ThisLab, admin: Admin, name: str) -> Token:
    if users.find_user(lab, name).name == OWNER != admin.name:
        raise ForbiddenError("Only the owner can replace the owner's token.")
    return Token(token=users.replace_token(lab, name))


@router.get("/folders")
def list_folders(lab: ThisLab, _: Viewer) -> dict[str, list[Folder]]:
    return {"folders": [Folder(path=str(each)) for each in folders.listed_folders(lab)]}


@router.post("/folders", status_code=201)
def add_folder(lab: ThisLab, _: Admin, folder: Folder) -> Folder:
    return Folder(path=str(folders.list_folder(lab, folder.path)))


@router.delete("/folders", status_code=204)
def remove_folder(lab: ThisLab, _: Admin, path: str) -> None:
    folders.unlist_folder(lab, path)
