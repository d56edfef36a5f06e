"""Job graphs: submitting jobs that wait for others, and releasing them with their parents' outputs."""
