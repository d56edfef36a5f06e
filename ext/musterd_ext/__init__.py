"""musterd's compiled core. Internal."""
