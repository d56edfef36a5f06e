-- Counts that take whole tables to make, kept for everybody who reads them. Losing them loses nothing.
CREATE UNLOGGED TABLE survey (
    topic    text PRIMARY KEY,
    taken_at float8 NOT NULL,
    took     float8 NOT NULL,  -- seconds
    findings bytea NOT NULL    -- MessagePack
);

-- Lists the few failed and cancelled jobs without reading the many that are done.
CREATE INDEX ON ended_job (job_id) WHERE ending > 1;
