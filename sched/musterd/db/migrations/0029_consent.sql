-- Each time that a user agreed to be in the statistics export, or withdrew. The last row counts.
CREATE TABLE consent (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    user_id     bigint NOT NULL REFERENCES account,
    given       boolean NOT NULL,
    hosts       boolean NOT NULL,  -- it covers their hosts too
    recorded_at float8 NOT NULL,
    source      text NOT NULL      -- how they said so
);
CREATE INDEX ON consent (user_id, id);

-- Names are public, and the default one was the first part of the email address.
UPDATE account SET name = 'Volunteer ' || id
WHERE name = split_part(email, '@', 1) OR strpos(lower(name), email) > 0;
