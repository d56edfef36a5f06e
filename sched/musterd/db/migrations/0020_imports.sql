-- What a project that was moved from BOINC needs besides.

-- Imported credit that none of the user's hosts accounts for. BOINC deletes hosts, so it is seldom 0.
ALTER TABLE account ADD credit_without_host float8 NOT NULL DEFAULT 0;

-- How the last import left the project. It may be replaced only while that still holds.
CREATE TABLE boinc_import (footprint text NOT NULL);

-- The outputs of the tasks that were running.
CREATE TABLE old_upload (
    name           text COLLATE "C" PRIMARY KEY,
    task           text NOT NULL,
    job_id         bigint NOT NULL,
    replica        integer NOT NULL,
    number         integer NOT NULL,
    max_nbytes     bigint NOT NULL,
    certificate    text NOT NULL,   -- hex digits alone; empty if the project did not check them
    imported_bytes bigint NOT NULL  -- what BOINC held, which may be only the file's start
);

CREATE TABLE old_download (
    name        text COLLATE "C" PRIMARY KEY,
    stored_name text NOT NULL
);
