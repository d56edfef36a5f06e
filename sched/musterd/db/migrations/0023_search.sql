-- Lets the feeder find a job for one host behind any number of others, and stop work that cannot be uploaded.

-- A process that cannot store uploads. While there is any row, no job with outputs is sent.
CREATE TABLE storage_fault (
    machine text NOT NULL,
    process text NOT NULL,
    error   text NOT NULL,
    since   float8 NOT NULL,
    seen_at float8 NOT NULL,  -- by the database's clock, the one that all machines share
    PRIMARY KEY (machine, process)
);
CREATE TRIGGER revise AFTER INSERT OR DELETE ON storage_fault FOR EACH ROW EXECUTE FUNCTION revise_catalog();

-- Jobs with outputs and jobs without stand in different lines.
ALTER TABLE line ADD outputs boolean NOT NULL DEFAULT true;
ALTER TABLE line ALTER outputs DROP DEFAULT;

-- `needs` is what dispatch/needs.py makes of a spec.
ALTER TABLE open_job ADD needs bytea NOT NULL DEFAULT '';
ALTER TABLE open_job ALTER needs DROP DEFAULT, ALTER needs SET STATISTICS 2;

CREATE TEMPORARY TABLE open_spec ON COMMIT DROP AS
SELECT id, coalesce(jsonb_array_length(outputs), 0) > 0 AS outputs,
       ARRAY[memory, disk, bandwidth, fpops, coalesce(nullif(walltime, 0), 'infinity'), deadline] AS amounts
FROM job_spec, jsonb_to_record(definition) spec (
    outputs jsonb, memory float8, disk float8, bandwidth float8, fpops float8, walltime float8, deadline float8
)
WHERE id IN (SELECT spec_id FROM job JOIN open_job USING (id));

CREATE TEMPORARY TABLE spec_needs ON COMMIT DROP AS
SELECT amounts, (
    SELECT rtrim(substring(varbit_send(string_agg(substr(bits, digit, 1), '' ORDER BY digit, n)::varbit) FROM 5), '\x00')
    FROM (
        SELECT n, (CASE WHEN n < 6 THEN raw ELSE x'7ff0000000000000'::bigint - raw END)::bit(64)::text AS bits
        FROM unnest(amounts) WITH ORDINALITY given (amount, n),
             LATERAL (SELECT ('x' || encode(float8send(abs(amount)), 'hex'))::bit(64)::bigint AS raw) float
        OFFSET 0
    ) coded, generate_series(1, 64) digit
) AS needs
FROM (SELECT DISTINCT amounts FROM open_spec) different;

CREATE TEMPORARY TABLE split_line ON COMMIT DROP AS
SELECT line_id, nextval('line_id_seq') AS new_id FROM (
    SELECT DISTINCT line_id FROM open_job JOIN job USING (id) JOIN open_spec ON open_spec.id = spec_id
    WHERE NOT outputs
) mixed;

INSERT INTO line
SELECT (jsonb_populate_record(line, jsonb_build_object('id', new_id, 'outputs', false))).*
FROM line JOIN split_line ON line_id = id;

CREATE INDEX ON split_line (line_id);
ANALYZE open_spec, spec_needs, split_line;
UPDATE open_job o
SET needs = n.needs,
    line_id = CASE WHEN s.outputs THEN o.line_id ELSE (SELECT new_id FROM split_line l WHERE l.line_id = o.line_id) END
FROM job JOIN open_spec s ON s.id = job.spec_id JOIN spec_needs n USING (amounts)
WHERE job.id = o.id;

-- The predicates are worded so that a statement can use only the index that it was written for.
CREATE INDEX open_job_by_needs ON open_job (line_id, stage, hr_class, version_id, needs, (barred[:12]), place, id)
    WHERE unsent <> 0 AND NOT held AND target IS NULL AND needs <> '';
CREATE INDEX open_job_by_bars ON open_job (line_id, stage, hr_class, version_id, (barred[:12]), needs, place, id)
    WHERE unsent <> 0 AND NOT held AND target IS NULL AND stage <> 0;
-- Leaves out the cluster jobs that wait for a node.
CREATE INDEX open_job_targeted_by_needs
    ON open_job (target, target_id, line_id, stage, hr_class, version_id, needs, (barred[:12]), place, id)
    WHERE unsent <> 0 AND NOT held AND target IS NOT NULL AND (target <> 1 OR target_id <> 0) AND needs <> '';
