"""The BOINC wire and file formats."""
