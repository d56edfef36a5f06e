-- Who may use the HTTP API, and the submissions that they may safely repeat.

CREATE TABLE api_token (
    name       text PRIMARY KEY,
    digest     bytea NOT NULL UNIQUE,  -- SHA-256 of the token, which is random and so needs no slow hash
    owner      text,                   -- NULL: an operator
    created_at float8 NOT NULL
);

CREATE TABLE submission_key (
    owner    text NOT NULL,
    key      text NOT NULL,
    digest   bytea NOT NULL,  -- SHA-256 of the request's body
    batch_id bigint NOT NULL UNIQUE REFERENCES batch ON DELETE CASCADE,
    PRIMARY KEY (owner, key)
);
