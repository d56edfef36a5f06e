"""Synthetic hosts: the client model, the load tester and the simulators."""
