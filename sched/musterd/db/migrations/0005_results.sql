-- What became of tasks and jobs. Whoever ends a job or judges a task holds the lock in store/ledger.py.

ALTER TABLE host_version ADD unclaimed float8 NOT NULL DEFAULT 0;

-- Every task that has ended. A late report replaces its NO_REPLY.
CREATE TABLE task (
    job_id      bigint NOT NULL,
    host_id     bigint NOT NULL,
    user_id     bigint NOT NULL,
    version_id  bigint NOT NULL,
    sent_at     float8 NOT NULL,
    ended_at    float8 NOT NULL,
    credit      float8 NOT NULL,
    peak_flops  float4 NOT NULL,
    elapsed     float4 NOT NULL,
    cpu_time    float4 NOT NULL,
    replica     integer NOT NULL,
    exit_status integer NOT NULL,
    outcome     smallint NOT NULL,  -- an Outcome
    verdict     smallint NOT NULL,  -- a Verdict
    stderr      text NOT NULL,
    outputs     bytea,              -- as in ended_task
    remark      text,               -- why it is invalid, or how its program failed
    PRIMARY KEY (job_id, replica)
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_analyze_scale_factor = 0.5);

-- A job has either this row or an open_job, until it is purged.
-- Positions count from 1 in each batch and become visible in order, so a reader that asks for
-- those after the last one it saw misses none.
CREATE TABLE ended_job (
    job_id    bigint PRIMARY KEY,
    batch_id  bigint NOT NULL,
    position  bigint NOT NULL,
    ended_at  float8 NOT NULL,
    canonical integer,            -- the replica whose outputs are the answer; NULL unless done
    ending    smallint NOT NULL,  -- an Ending
    kept      boolean NOT NULL DEFAULT true,  -- for fetching, as no assimilator is given it
    reason    text,               -- for REFUSED
    UNIQUE (batch_id, position)
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_analyze_scale_factor = 0.5);

-- A batch has this row once a job of it has ended. The counts include purged jobs.
CREATE TABLE batch_progress (
    batch_id  bigint PRIMARY KEY,
    done      bigint NOT NULL DEFAULT 0,
    failed    bigint NOT NULL DEFAULT 0,
    cancelled bigint NOT NULL DEFAULT 0,
    purged    bigint NOT NULL DEFAULT 0,
    fetched   bigint NOT NULL DEFAULT 0  -- every job up to this position has been fetched
) WITH (fillfactor = 30);

-- What purged tasks had earned, so that all credit can be accounted for.
CREATE TABLE purged_credit (credit float8 NOT NULL);
INSERT INTO purged_credit VALUES (0);

-- Work on a job that needs files or project code, and so happens outside any transaction.
CREATE TABLE chore (
    job_id   bigint NOT NULL,
    app_id   bigint NOT NULL,
    due_at   float8 NOT NULL,             -- whoever takes it moves this past the time that it needs
    attempts integer NOT NULL DEFAULT 0,  -- those that failed
    kind     smallint NOT NULL,           -- a Chore
    error    text,                        -- of the last attempt
    PRIMARY KEY (job_id, kind)
) WITH (
    autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 5000,
    vacuum_index_cleanup = on, vacuum_truncate = off
);
CREATE INDEX ON chore (app_id, kind, due_at);

-- A stored input is deleted, under this row's lock, once nothing uses it.
CREATE TABLE input_file (
    name       text COLLATE "C" PRIMARY KEY,
    uses       bigint NOT NULL,  -- by jobs and app versions
    keep_until float8 NOT NULL,  -- its last job's end, or how long an upload waits for its submission
    held_at    float8 NOT NULL DEFAULT extract(epoch FROM clock_timestamp())  -- real, to compare with file times
);
CREATE INDEX ON input_file (keep_until) WHERE uses = 0;
