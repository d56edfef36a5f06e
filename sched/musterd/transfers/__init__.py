"""Hosts' uploads and downloads."""
