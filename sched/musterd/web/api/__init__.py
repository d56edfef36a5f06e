"""The HTTP JSON API, for submitting jobs and collecting their results."""
