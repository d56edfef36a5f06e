-- What BOINC's scripts and science portals need after a move.

-- How BOINC knew an imported task and its outputs, for the scripts that are given them.
CREATE TABLE old_task (
    job_id       bigint,
    replica      integer,
    result_id    bigint NOT NULL,
    output_names text[] NOT NULL,
    PRIMARY KEY (job_id, replica)
);

-- Hosts know a job with a very long name by the start of that name and its id (model/task_names.py).
CREATE FUNCTION full_job_name(known text) RETURNS text LANGUAGE sql STABLE RETURN coalesce(
    (SELECT name FROM job WHERE id = substring(known FROM '^.{100}~~([0-9]{1,18})$')::bigint), known
);

-- Accounts whose key may submit through BOINC's remote job submission.
CREATE TABLE submitter (
    user_id   bigint PRIMARY KEY REFERENCES account ON DELETE CASCADE,
    owner     text NOT NULL,
    apps      text[],  -- NULL: all
    own_hosts boolean NOT NULL  -- its jobs run only on the account's own hosts
);

-- Their batches. One has its id before it has jobs, and with them a row in `batch`.
CREATE TABLE remote_batch (
    id          bigint PRIMARY KEY,
    owner       text NOT NULL,
    app         text NOT NULL,
    name        text NOT NULL,  -- any text
    state       smallint NOT NULL,  -- BOINC's number
    created_at  float8 NOT NULL,
    expire_time float8 NOT NULL
);
CREATE INDEX ON remote_batch (owner, name);

-- The names that they have given to their uploads.
CREATE TABLE staged_file (
    owner       text,
    name        text,
    stored_name text COLLATE "C" NOT NULL REFERENCES input_file ON DELETE CASCADE,
    md5         text NOT NULL,
    nbytes      bigint NOT NULL,
    PRIMARY KEY (owner, name)
);
CREATE INDEX ON staged_file (stored_name);
