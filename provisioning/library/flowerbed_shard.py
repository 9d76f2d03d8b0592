#!/usr/bin/python
"""Lists a board's shards and records, or adds a shard from an archive of what it lacked."""

import hashlib
import json
import os
import shutil
import tarfile
from pathlib import Path, PurePosixPath

from ansible.module_utils import flowerbed_layout as layout
from ansible.module_utils.basic import AnsibleModule

SHARDS_KEPT = 16


def receive(archive):
    """Store the archive's records under their digests, and return its other two files."""
    texts, digests = {}, []
    with tarfile.open(archive) as tar:
        for member in tar:
            content = tar.extractfile(member).read()
            if member.name in ("shard.json", "paths.json"):
                texts[member.name] = content
            elif hashlib.sha256(content).hexdigest() == member.name:
                (layout.RECORDS / f".{member.name}").write_bytes(content)
                digests.append(member.name)
            else:
                raise layout.BoardError("A record was damaged on its way. Push again.")
    # A record gets its name only once it is on the card, since it is never sent twice.
    layout.run("sync", "--file-system", layout.RECORDS, seconds=3600)
    for digest in digests:
        (layout.RECORDS / f".{digest}").replace(layout.RECORDS / digest)
    return texts["shard.json"], json.loads(texts["paths.json"])


def add(shard, archive):
    for folder in (layout.RECORDS, layout.SHARDS):
        folder.mkdir(exist_ok=True)
        shutil.chown(folder, "root", layout.USER)
        folder.chmod(0o750)
    manifest, digests = receive(archive)
    scratch = layout.SHARDS / ".adding"
    shutil.rmtree(scratch, ignore_errors=True)
    for path, digest in digests.items():
        if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
            raise layout.BoardError("A record's path leaves the shard. Check the task's scan.")
        link = scratch / "data" / path
        link.parent.mkdir(parents=True, exist_ok=True)
        os.link(layout.RECORDS / digest, link)
    (scratch / "shard.json").write_bytes(manifest)
    layout.run("sync", "--file-system", scratch, seconds=3600)
    scratch.rename(layout.SHARDS / shard)


def prune(newest):
    others = [layout.SHARDS / n for n in layout.finished_names(layout.SHARDS) if n != newest]
    for folder in sorted(others, key=lambda path: -path.stat().st_mtime)[SHARDS_KEPT - 1 :]:
        shutil.rmtree(folder.rename(folder.with_name(f".old{folder.name}")))
    for record in layout.RECORDS.iterdir():
        if record.stat().st_nlink == 1:
            record.unlink()


def main():
    module = AnsibleModule({name: {"type": "str"} for name in ("board", "shard", "archive")})
    shard, archive = module.params["shard"], module.params["archive"]
    with layout.changing(module):
        layout.check_name(module.params["board"])
        changed = bool(archive) and not (layout.SHARDS / shard).is_dir()
        try:
            if changed:
                add(shard, archive)
                prune(shard)
        finally:
            if archive:
                Path(archive).unlink(missing_ok=True)
    module.exit_json(
        changed=changed,
        shards=layout.finished_names(layout.SHARDS),
        records=[] if archive else layout.finished_names(layout.RECORDS),
    )


if __name__ == "__main__":
    main()
