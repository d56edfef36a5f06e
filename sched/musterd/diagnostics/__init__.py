"""Says why jobs wait and queues stand still, by asking the code that decides."""
