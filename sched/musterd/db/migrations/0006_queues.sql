-- Queues, cluster nodes, fair-share usage, and what the cycle last said of each cluster job.

CREATE TABLE queue (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,  -- the server's order
    name     text NOT NULL UNIQUE,
    cluster  boolean NOT NULL DEFAULT false,  -- never changes
    priority integer NOT NULL DEFAULT 0,
    started  boolean NOT NULL DEFAULT true,
    limits   jsonb NOT NULL DEFAULT '{}'      -- Limits
);
INSERT INTO queue (name) VALUES ('default');

-- Jobs of very different lengths stand in different lines, so that the sort keys can tell them apart.
ALTER TABLE line ADD cput_class integer NOT NULL DEFAULT 0, ADD walltime_class integer NOT NULL DEFAULT 0;

-- A NULL size is what the host reports; a NULL load is its number of CPUs.
CREATE TABLE node (
    host_id     bigint PRIMARY KEY REFERENCES host,
    name        text NOT NULL UNIQUE,
    enrolled_at float8 NOT NULL,
    ncpus       integer,
    mem         float8,
    ideal_load  float8,
    max_load    float8,
    draining    boolean NOT NULL DEFAULT false
);

-- Seconds and declared decay. Whoever changes every row locks the table; others write rows in the order of owners.
CREATE TABLE owner_usage (
    owner    text COLLATE "C" PRIMARY KEY,
    seconds  float8 NOT NULL,  -- of CPU time
    declared float8 NOT NULL,  -- what the same tasks were said to need
    tasks    bigint NOT NULL
) WITH (fillfactor = 30);

CREATE TABLE usage_decay (decayed_at float8);
INSERT INTO usage_decay VALUES (NULL);

CREATE TABLE job_comment (
    job_id     bigint PRIMARY KEY,
    changed_at float8 NOT NULL,
    comment    text NOT NULL
) WITH (fillfactor = 70);

-- A cluster job is targeted at host 0 until the cycle places it, which keeps it from the feeder and from every
-- host. When it is held or needs another task, it goes back there, and any node may have it.
CREATE FUNCTION unplace_cluster_job() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE open_job SET target_id = 0, barred = '{}', avoid_host = NULL, avoid_until = NULL
    WHERE id = NEW.id
      AND EXISTS (SELECT FROM line JOIN queue ON queue.name = line.queue WHERE line.id = NEW.line_id AND cluster);
    RETURN NULL;
END $$;

CREATE TRIGGER unplace AFTER UPDATE ON open_job FOR EACH ROW
    WHEN (NEW.target_id > 0 AND (NEW.unsent > OLD.unsent OR NEW.held > OLD.held))
    EXECUTE FUNCTION unplace_cluster_job();

-- The count tells a backend whether another has run a cycle since its own last one.
CREATE TABLE cycle (count bigint NOT NULL, node_position integer NOT NULL);
INSERT INTO cycle VALUES (0, 0);

CREATE TRIGGER revise AFTER INSERT OR UPDATE OR DELETE ON queue EXECUTE FUNCTION revise_catalog();
