"""Makes text safe to show in a terminal."""


def printable(text: str, most: int = 400) -> str:
    """Return one line that cannot steer a terminal. Devices and file names supply such text."""
    line = "".join(character if character.isprintable() else " " for character in text[:most])
    return line + "…" if len(text) > most else line
