"""HTTP routes. The worker mounts the `routes` of every module here."""
