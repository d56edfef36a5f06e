"""The fleet simulator: model clients meet the real dispatch, queue and lifecycle code in virtual time."""
