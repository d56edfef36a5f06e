"""Shows validators and assimilators the files of a folder or pattern, in place of their archive."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from musterd.files.store import FileStore
from musterd.model import archives
from musterd.model.jobs import JobSpec


@asynccontextmanager
async def unpacked(
    files: FileStore, spec: JobSpec, paths: Mapping[int, dict[str, str]]
) -> AsyncIterator[Mapping[int, dict[str, str]]]:
    """Takes the paths of checked outputs, by replica and open name. The copies last until the block ends."""
    if not (packed := {output.open_name for output in spec.outputs if output.archive}):
        yield paths
        return
    scratch = files.scratch_folder()

    def unpack(outputs: dict[str, str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for name, path in outputs.items():
            if name in packed:
                with open(path, "rb") as archive:  # a folder each, since one's names may clash with another's
                    found |= archives.unpack(archive, tempfile.mkdtemp(dir=scratch.name))
            else:
                found[name] = path
        return found

    try:
        yield {replica: await asyncio.to_thread(unpack, outputs) for replica, outputs in paths.items()}
    finally:
        await asyncio.to_thread(scratch.cleanup)
