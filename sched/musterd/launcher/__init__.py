"""The launcher, which runs an ordinary program on a host: its source, its builds, and a run of it here."""
