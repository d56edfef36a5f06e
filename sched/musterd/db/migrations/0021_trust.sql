-- Whose results are believed, and who may have a job's next task.

-- Signing up takes a password, so an account without one was made by the operator.
ALTER TABLE account ADD vouched boolean NOT NULL DEFAULT false;
UPDATE account SET vouched = true
WHERE password_hash = '' AND email LIKE '%@%' AND NOT EXISTS (SELECT FROM boinc_import);
CREATE INDEX ON account (id) WHERE vouched;

ALTER TABLE host ADD caught_at float8;  -- when a result of it last differed from a job's answer
CREATE INDEX ON host (caught_at) WHERE caught_at IS NOT NULL;

ALTER TABLE host_version
    ADD confirmed    integer NOT NULL DEFAULT 0,
    ADD strikes      integer NOT NULL DEFAULT 0,
    ADD resume_at    float8 NOT NULL DEFAULT 0,
    ADD succeeded_at float8 NOT NULL DEFAULT 0;
-- Only under adaptive replication did a streak count compared results.
UPDATE host_version SET succeeded_at = 1, confirmed = CASE WHEN version_id IN (
    SELECT v.id FROM app_version v JOIN app ON app.id = app_id
    WHERE (app.definition #> '{handling, adaptive_quorum}')::integer > 1
) THEN streak ELSE 0 END
WHERE streak > 0 OR speed_samples > 0;
-- A column that seldom changes, so that its index does not slow the writes of `confirmed`.
ALTER TABLE host_version ADD trusted boolean GENERATED ALWAYS AS (confirmed >= 10) STORED;
CREATE INDEX ON host_version (version_id) WHERE trusted;

-- Until then, the job's unsent task waits for other hosts than those that failed it, or for a trusted one.
ALTER TABLE open_job DROP avoid_host, DROP avoid_until, ADD reserved_until float8;
CREATE INDEX ON open_job (reserved_until) WHERE unsent > 0 AND reserved_until IS NOT NULL;

CREATE OR REPLACE FUNCTION unplace_cluster_job() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE open_job SET target_id = 0, barred = '{}'
    WHERE id = NEW.id
      AND EXISTS (SELECT FROM line JOIN queue ON queue.name = line.queue WHERE line.id = NEW.line_id AND cluster);
    RETURN NULL;
END $$;

ALTER TABLE ended_job ADD trusted_host bigint;  -- its answer was taken unchecked, on this host's earned trust
CREATE INDEX ON ended_job (trusted_host, ended_at) WHERE trusted_host IS NOT NULL;
