"""Commands about queues, nodes and fair share."""
