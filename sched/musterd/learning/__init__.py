"""What reports show of hosts and batches, and what dispatch makes of it. No I/O."""
