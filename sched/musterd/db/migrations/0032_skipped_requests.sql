-- The latest request numbers that a host passed over, newest first. A request that has one of them is late.
-- One with any other old number comes from a copy of the host.
ALTER TABLE host_state ADD skipped_seqnos integer[];
