"""What becomes of a job: transitions, quorum, credit. No I/O."""
