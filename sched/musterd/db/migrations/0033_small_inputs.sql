-- The contents of small inputs. A shared one (in_s...) lives as long as its input_file row. A job's own
-- (in_j...) has no such row: its name starts with the job's id, so these rows are added and deleted in order.
CREATE TABLE small_input (
    name    text COLLATE "C" PRIMARY KEY,
    content bytea NOT NULL
) WITH (
    toast_tuple_target = 8160,
    autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_cost_delay = 0,
    toast.autovacuum_vacuum_scale_factor = 0.05, toast.autovacuum_vacuum_cost_delay = 0,
    autovacuum_analyze_scale_factor = 1, vacuum_index_cleanup = on
);
-- Compressing a few kilobytes takes longer than writing them.
ALTER TABLE small_input ALTER content SET STORAGE EXTERNAL, ALTER content SET STATISTICS 0,
    ALTER name SET STATISTICS 10;

-- No query goes by these, and sorting them would take most of the ANALYZE after a large submission.
ALTER TABLE job ALTER inputs SET STATISTICS 0;

-- Jobs that ended together, and whose own small inputs are deleted together.
CREATE TABLE input_expiry (
    keep_until float8 NOT NULL,
    job_ids    bigint[] NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 1000, vacuum_truncate = off);
CREATE INDEX ON input_expiry (keep_until);

-- A function, so that any connection has one plan for it, however empty the table was at first.
CREATE FUNCTION read_small_inputs(names text[]) RETURNS SETOF small_input LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT * FROM small_input WHERE name = ANY (names);
END $$;
