-- Who is signed in to the console. Every worker and machine asks here, so signing out holds for all.
CREATE TABLE console_session (
    digest     bytea PRIMARY KEY,  -- SHA-256 of the cookie's value
    token_name text NOT NULL REFERENCES api_token ON DELETE CASCADE,
    ends_at    float8 NOT NULL
);

-- The most seconds that project code has run on a chore without answering. Such chores go after the others.
ALTER TABLE chore ADD stalled_for float8 NOT NULL DEFAULT 0;
CREATE INDEX ON chore (app_id, kind, stalled_for) WHERE stalled_for > 0;
