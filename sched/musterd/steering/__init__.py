"""Following and changing submitted jobs. Local commands and the HTTP API both call this."""
