"""A fast job server for BOINC projects."""
