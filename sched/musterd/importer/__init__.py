"""Moves a BOINC project into this one. Nothing here writes to the BOINC project."""
