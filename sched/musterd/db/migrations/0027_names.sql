-- A task's name has a random part, so history keeps it. NULL: the job's name and the replica's number.
ALTER TABLE ended_task ADD name text;
ALTER TABLE ended_task ALTER name SET STATISTICS 2;
ALTER TABLE task ADD name text;

-- Each owner has job names and batch names of their own.
ALTER TABLE job ADD batch_owner text NOT NULL DEFAULT 'operator', DROP CONSTRAINT job_name_key;
UPDATE job SET batch_owner = batch.owner FROM batch WHERE batch.id = batch_id AND batch.owner <> 'operator';
ALTER TABLE job ADD UNIQUE (name, batch_owner);

-- Everyone who has used a batch name counts on from where it stood. It is not known whose a purged batch
-- was, so the operator keeps every count.
ALTER TABLE batch_name ADD owner text NOT NULL DEFAULT 'operator',
    DROP CONSTRAINT batch_name_pkey, ADD PRIMARY KEY (name, owner);
INSERT INTO batch_name (name, jobs, owner)
SELECT DISTINCT name, n.jobs, b.owner FROM batch_name n JOIN batch b USING (name) WHERE b.owner <> 'operator';
