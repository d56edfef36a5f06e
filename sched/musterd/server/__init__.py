"""The processes of `musterd serve`."""
