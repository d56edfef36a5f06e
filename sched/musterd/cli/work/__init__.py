"""Commands about apps and jobs."""
