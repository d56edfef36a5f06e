"""What becomes of a job once its tasks are sent: reports, deadlines, retries, credit."""
