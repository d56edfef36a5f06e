"""Deletes outputs from the file store. No connection or lock is held meanwhile, since storage may be slow."""

import asyncio

from musterd.background import BackendContext
from musterd.files.upload_rows import forget_discarded, list_discarded


async def delete_discarded_outputs(backend: BackendContext, limit: int) -> int:
    """Returns how many there were. Two backends may take the same ones, which does no harm."""
    async with backend.connection() as connection:
        keys = await list_discarded(connection, limit)
    if keys:
        await asyncio.to_thread(backend.files.delete_outputs, keys)
        async with backend.connection() as connection:
            await forget_discarded(connection, keys)
    return len(keys)
