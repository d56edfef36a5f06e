-- The uploads of each output, numbered from 0. A small one lives in its row.
-- Rows are added only while their task runs, and never change.
CREATE TABLE upload (
    job_id  bigint NOT NULL,
    replica integer NOT NULL,
    number  integer NOT NULL,   -- the output's index among the job's outputs
    ordinal smallint NOT NULL,
    -- All three are NULL if the upload was streamed to the file store, where it may or may not have ended.
    md5     text,
    sha256  bytea,
    content bytea,
    PRIMARY KEY (job_id, replica, number, ordinal)
) WITH (
    autovacuum_vacuum_scale_factor = 0.05, autovacuum_analyze_scale_factor = 0.5,
    autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = on,
    toast.autovacuum_vacuum_scale_factor = 0.05, toast.autovacuum_vacuum_cost_delay = 0
);
-- Compression would cost more than all the rest of an upload.
ALTER TABLE upload ALTER content SET STORAGE EXTERNAL,
    ALTER content SET STATISTICS 0, ALTER md5 SET STATISTICS 0, ALTER sha256 SET STATISTICS 0;

-- Jobs up to this one may have outputs in the file store that `upload` does not list.
CREATE TABLE unlisted_uploads (last_job bigint NOT NULL);
INSERT INTO unlisted_uploads SELECT coalesce(max(id), 0) FROM job;

-- Outputs that wait to be deleted from the file store, which is done outside any transaction.
CREATE TABLE discarded_output (
    job_id  bigint NOT NULL,
    replica integer NOT NULL,
    number  integer NOT NULL,
    PRIMARY KEY (job_id, replica, number)
) WITH (autovacuum_vacuum_scale_factor = 0.05, vacuum_index_cleanup = on);

-- Adds the first upload of each output, and returns the positions of those that it left out: their task is
-- locked or not running, or the output has an upload already. The locks hold off the tasks' reports until
-- the commit. It is a function so that one round trip can also pin its plan.
CREATE FUNCTION add_first_uploads(bigint[], integer[], integer[], text[], text[], bytea[], bytea[])
RETURNS integer[] LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE left_out integer[];
BEGIN
    WITH added AS (
        INSERT INTO upload
        SELECT job_id, replica, number, 0, md5, sha256, content
        FROM unnest($1, $2, $3, $4, $5, $6, $7) u (job_id, replica, number, task, md5, sha256, content)
        WHERE (
            SELECT r.name = u.task FROM running_task r WHERE r.job_id = u.job_id AND r.replica = u.replica
            FOR KEY SHARE SKIP LOCKED
        )
        ON CONFLICT DO NOTHING RETURNING job_id, replica, number
    )
    SELECT CASE WHEN (SELECT count(*) FROM added) = cardinality($1) THEN '{}' ELSE ARRAY(
        SELECT place - 1 FROM unnest($1, $2, $3) WITH ORDINALITY u (job_id, replica, number, place)
        WHERE (job_id, replica, number) NOT IN (TABLE added)
    ) END INTO left_out;
    RETURN left_out;
END $$;
