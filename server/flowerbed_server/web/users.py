"""Named users, their roles, and the secrets that prove who they are. Only digests are stored."""

import hashlib
import secrets
import sqlite3
import time
from typing import Literal, get_args

from flowerbed.values import SafeName, Value
from flowerbed_server.web.lab import OWNER, Lab
from flowerbed_server.web.refusals import ConflictError, NotFoundError

Role = Literal["viewer", "member", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)

SecretKind = Literal["token", "session", "link"]
LIFE_SECONDS: dict[SecretKind, int] = {"session": 30 * 86_400, "link": 86_400}


class User(Value):
    name: SafeName
    role: Role = "member"
    code: bool = False  # may submit code, which runs with all the rights of the service

    def is_at_least(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


def list_users(lab: Lab) -> list[User]:
    with lab.reading() as database:
        return [_user(row) for row in database.execute("SELECT * FROM users ORDER BY name")]


def find_user(lab: Lab, name: str) -> User:
    with lab.reading() as database:
        return _find(database, name)


def add_user(lab: Lab, user: User) -> str:
    """Return the user's token, which cannot be shown again."""
    _check_rights(user)
    with lab.writing() as database:
        row = (user.name, user.role, user.code)
        if not database.execute("INSERT OR IGNORE INTO users VALUES (?, ?, ?)", row).rowcount:
            raise ConflictError(f"There is already a user {user.name}. Choose another name.")
        _disown_jobs(database, user.name)  # one that was being checked when a namesake was removed
        return _issue(database, user.name, "token")


def change_user(lab: Lab, name: str, role: Role | None, code: bool | None) -> User:
    with lab.writing() as database:
        old = _find_other(database, name)
        role = role or old.role
        kept = old.code and role != "viewer"
        new = User(name=old.name, role=role, code=kept if code is None else code)
        _check_rights(new)
        row = (new.role, new.code, new.name)
        database.execute("UPDATE users SET role = ?, code = ? WHERE name = ?", row)
        return new


def remove_user(lab: Lab, name: str) -> User:
    with lab.writing() as database:
        user = _find_other(database, name)
        database.execute("DELETE FROM users WHERE name = ?", [name])
        _disown_jobs(database, user.name)
        return user


def as_removed(name: str) -> str:
    """Return the owner of a removed user's jobs. No user can have this name."""
    return f"{name} (removed)"


def replace_token(lab: Lab, name: str) -> str:
    """Revoke the user's token, links and browser sessions, and return a new token."""
    with lab.writing() as database:
        _find(database, name)
        database.execute("DELETE FROM secrets WHERE user = ?", [name])
        return _issue(database, name, "token")


def issue(lab: Lab, name: str, kind: SecretKind) -> str:
    with lab.writing() as database:
        _find(database, name)
        return _issue(database, name, kind)


def login_link(lab: Lab, name: str) -> str:
    if not (address := lab.state / "address").exists():
        raise NotFoundError("This lab has never been served. Start it with 'flowerbed serve'.")
    return f"{address.read_text()}/link?code={issue(lab, name, 'link')}"


def identify(lab: Lab, secret: str, kind: SecretKind) -> User | None:
    query = (
        "SELECT users.* FROM secrets JOIN users ON user = name "
        "WHERE digest = ? AND kind = ? AND (expires IS NULL OR expires > ?)"
    )
    with lab.reading() as database:
        row = database.execute(query, [_digest(secret), kind, time.time()]).fetchone()
    return _user(row) if row else None


def revoke(lab: Lab, secret: str) -> bool:
    """Return whether this call was the one that revoked it."""
    with lab.writing() as database:
        return (
            database.execute("DELETE FROM secrets WHERE digest = ?", [_digest(secret)]).rowcount > 0
        )


def _disown_jobs(database: sqlite3.Connection, name: str) -> None:
    database.execute(
        "UPDATE jobs SET key = NULL, json = json_set(json, '$.owner', ?) "
        "WHERE json_extract(json, '$.owner') = ?",
        [as_removed(name), name],
    )


def _issue(database: sqlite3.Connection, name: str, kind: SecretKind) -> str:
    secret, now = f"fb_{secrets.token_hex(24)}", time.time()
    expires = now + LIFE_SECONDS[kind] if kind in LIFE_SECONDS else None
    database.execute("DELETE FROM secrets WHERE expires < ?", [now])
    database.execute(
        "INSERT INTO secrets VALUES (?, ?, ?, ?)", [_digest(secret), kind, name, expires]
    )
    return secret


def _digest(secret: str) -> str:
    """A secret is 192 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(secret.strip().encode(errors="replace")).hexdigest()


def _find(database: sqlite3.Connection, name: str) -> User:
    if row := database.execute("SELECT * FROM users WHERE name = ?", [name]).fetchone():
        return _user(row)
    raise NotFoundError(f"There is no user {name[:80]!r}. See 'flowerbed users list'.")


def _find_other(database: sqlite3.Connection, name: str) -> User:
    if (user := _find(database, name)).name == OWNER:
        raise ConflictError(f"'{OWNER}' is the account that runs the service, and cannot change.")
    return user


def _check_rights(user: User) -> None:
    if user.code and user.role == "viewer":
        raise ConflictError("A viewer submits nothing. To allow code, give the role member.")


def _user(row: tuple[str, Role, int]) -> User:
    return User(name=row[0], role=row[1], code=bool(row[2]))
