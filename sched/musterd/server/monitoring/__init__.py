"""What the server counts and logs about its work, and how that is read."""
