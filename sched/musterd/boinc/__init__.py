"""BOINC's wire and file formats."""
