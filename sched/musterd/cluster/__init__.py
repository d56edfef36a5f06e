"""Places the jobs of cluster queues on nodes."""
