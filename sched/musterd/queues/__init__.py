"""Whose job goes next: the PBS cycle. No I/O."""
