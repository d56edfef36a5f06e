-- Retrying a job in place, changing the priority of a batch, and deleting apps.

-- Tasks before this one ended before the job was last retried, and count against none of its limits.
ALTER TABLE job ADD first_replica integer NOT NULL DEFAULT 0;

-- An owner's token may release only such a hold. Any other is the operator's.
ALTER TABLE open_job ADD held_by_owner boolean NOT NULL DEFAULT false;

-- What a retry restores of a failed job's row in open_job.
CREATE TABLE failed_job (
    job_id bigint PRIMARY KEY,
    place  integer NOT NULL,
    held   boolean NOT NULL,
    held_by_owner boolean NOT NULL
);
INSERT INTO failed_job SELECT job_id, 0, false, false FROM ended_job WHERE ending > 2;  -- CANCELLED

-- A retried job gives up its position in ended_job, and takes a new one when it ends again.
ALTER TABLE batch_progress ADD retried bigint NOT NULL DEFAULT 0;
ALTER TABLE batch_progress ADD positions bigint GENERATED ALWAYS AS (done + failed + cancelled + retried) STORED;
CREATE TRIGGER announce AFTER UPDATE OF retried ON batch_progress EXECUTE FUNCTION announce_change();

-- A batch whose jobs, from next_job on, have yet to be given this priority.
CREATE TABLE priority_change (
    batch_id bigint PRIMARY KEY,
    priority integer NOT NULL,
    next_job bigint NOT NULL,
    last_job bigint NOT NULL
);

-- When this changes, feeders drop the jobs that they have cached.
CREATE TABLE priority_revision (revision bigint NOT NULL);
INSERT INTO priority_revision VALUES (0);
CREATE TRIGGER announce AFTER UPDATE ON priority_revision EXECUTE FUNCTION announce_change();

-- Hosts keep a version's files under its app's name and its number, so a new app of that name counts on.
CREATE TABLE deleted_app (
    name         text PRIMARY KEY,
    last_version integer NOT NULL
);
