"""What jobs, apps and tasks are, and their limits. No I/O."""
