"""BOINC's remote job submission, as a layer over what the API does."""
