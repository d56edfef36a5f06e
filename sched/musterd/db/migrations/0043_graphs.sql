-- Jobs that wait for other jobs. Until it is released, such a job's row in open_job has the stage BLOCKED.
-- A parent is always of an earlier submission, so there are no cycles. It may have been deleted.

-- With 'after' and 'gather', every job of the batch waits for the whole parent.
-- 'each' and 'outputs' say that some row of job_dependency joins the two batches.
CREATE TABLE batch_dependency (
    batch_id       bigint NOT NULL,
    parent_id      bigint NOT NULL,
    kind           text NOT NULL,
    even_if_failed boolean NOT NULL,
    packed         boolean NOT NULL,  -- its launcher unpacks archives, so gathered or many outputs travel as one
    PRIMARY KEY (batch_id, parent_id, kind)
);
CREATE INDEX ON batch_dependency (parent_id);

-- An output of the parent is an input of the job.
CREATE TABLE job_dependency (
    job_id    bigint NOT NULL,
    parent_id bigint NOT NULL,
    output    text,  -- both NULL: every output, under its own name
    open_name text
);
CREATE INDEX ON job_dependency (job_id);
CREATE INDEX ON job_dependency (parent_id, job_id);

-- A parent batch. The dependants of its ended jobs have been examined up to this position, and those of the
-- next position up to after_job.
CREATE TABLE followed_batch (
    batch_id  bigint PRIMARY KEY,
    position  bigint NOT NULL,
    after_job bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 30);

-- A batch whose blocked jobs must all be examined, as it is new or a batch that it waits for has ended.
CREATE TABLE unexamined_batch (
    batch_id  bigint PRIMARY KEY,
    after_job bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 30);
