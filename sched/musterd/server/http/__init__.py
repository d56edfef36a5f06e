"""Accepts connections, and serves the most frequent requests without aiohttp."""
