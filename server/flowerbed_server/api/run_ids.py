"""Gives a new run its id. Boards sort runs by it, so it begins with the date."""

import datetime
import secrets


def new_id_and_time() -> tuple[str, str]:
    now = datetime.datetime.now(datetime.UTC)
    return f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}", now.isoformat(timespec="seconds")
