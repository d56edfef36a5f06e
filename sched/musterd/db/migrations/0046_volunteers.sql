-- What volunteers see and change on the project's pages.

ALTER TABLE account
    ADD country          text NOT NULL DEFAULT '',
    ADD postal_code      text NOT NULL DEFAULT '',
    ADD url              text NOT NULL DEFAULT '',
    ADD send_email       boolean NOT NULL DEFAULT true,  -- only kept for account managers
    ADD show_hosts       boolean NOT NULL DEFAULT true,  -- what a later consent from one of them covers
    ADD email_changed_at float8 NOT NULL DEFAULT 0;
CREATE INDEX ON account (team_id) WHERE team_id IS NOT NULL;

ALTER TABLE team
    ADD founder_id  bigint,
    ADD description text NOT NULL DEFAULT '',
    ADD url         text NOT NULL DEFAULT '',
    ADD country     text NOT NULL DEFAULT '',
    ADD type        integer NOT NULL DEFAULT 0,  -- BOINC's number for it
    ADD joinable    boolean NOT NULL DEFAULT true;
CREATE INDEX ON team (lower(name));
CREATE INDEX ON team (founder_id);

-- A browser that is signed in, or a login token.
CREATE TABLE web_session (
    digest  bytea PRIMARY KEY,  -- SHA-256 of its secret
    user_id bigint NOT NULL,
    ends_at float8 NOT NULL
);
CREATE INDEX ON web_session (user_id);

CREATE FUNCTION end_web_sessions() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM web_session WHERE user_id = NEW.id;
    RETURN NULL;
END $$;
CREATE TRIGGER end_sessions AFTER UPDATE OF password_hash, email ON account
    FOR EACH ROW EXECUTE FUNCTION end_web_sessions();

-- Rate limits that all workers and machines share.
CREATE UNLOGGED TABLE attempt (
    digest  bytea PRIMARY KEY,  -- of the limit's name and its subject
    ends_at float8 NOT NULL,
    count   integer NOT NULL
);

CREATE TABLE terms_consent (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    user_id      bigint NOT NULL,
    given        boolean NOT NULL,
    not_required boolean NOT NULL,  -- an account manager's anonymous account
    terms        text NOT NULL,     -- a hash of their text at the time
    recorded_at  float8 NOT NULL,
    source       text NOT NULL
);
CREATE INDEX ON terms_consent (user_id, id);

-- It takes back something that an export may hold.
ALTER TABLE consent ADD restricts boolean NOT NULL DEFAULT false;
UPDATE consent SET restricts = true WHERE NOT hosts;
CREATE INDEX ON consent (id) WHERE restricts;

-- Tells statistics sites what to delete.
CREATE TABLE deletion (
    kind       text NOT NULL CHECK (kind IN ('user', 'host')),
    id         bigint NOT NULL,
    cpid       text NOT NULL,  -- as it was exported
    deleted_at float8 NOT NULL,
    PRIMARY KEY (kind, id)
);

CREATE TABLE news (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    posted_at float8 NOT NULL,
    title     text NOT NULL,
    html      text NOT NULL,
    imported  boolean NOT NULL DEFAULT false
);
CREATE INDEX ON news (posted_at);

-- An index on credit would slow every grant of it, so the backend ranks now and then.
CREATE UNLOGGED TABLE leader_board (
    name      text PRIMARY KEY,
    ranked_at float8 NOT NULL,
    size      bigint NOT NULL,  -- for a team's board, its members
    ids       bigint[] NOT NULL
);

-- A user's total before their first credit of each day. A day's row replaces that of 90 days before.
CREATE TABLE daily_credit (
    user_id bigint NOT NULL,
    total   float8 NOT NULL,
    day     integer NOT NULL,
    slot    smallint NOT NULL,
    PRIMARY KEY (user_id, slot)
) WITH (fillfactor = 90);

CREATE FUNCTION note_daily_credit() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE today integer := floor(NEW.expavg_time / 86400);
BEGIN
    INSERT INTO daily_credit VALUES (NEW.id, OLD.total_credit, today, today % 90)
    ON CONFLICT (user_id, slot) DO UPDATE SET total = excluded.total, day = today;
    RETURN NULL;
END $$;
CREATE TRIGGER new_day AFTER UPDATE OF expavg_time ON account FOR EACH ROW
    WHEN (floor(NEW.expavg_time / 86400) > floor(OLD.expavg_time / 86400)) EXECUTE FUNCTION note_daily_credit();

-- For a host's recent tasks, and for downloading or erasing a user's.
CREATE INDEX ON task (user_id, host_id, ended_at);

-- What it was told when it last asked for work and got none, a reason to a line.
ALTER TABLE host_state ADD no_work text, ADD no_work_at float8;
ALTER TABLE host_state ALTER no_work SET STATISTICS 0, ALTER no_work_at SET STATISTICS 0;
