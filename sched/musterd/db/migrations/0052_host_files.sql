-- Hosts whose sticky files the server keeps a list of. While there is none, requests read nothing here.
CREATE TABLE host_storage (
    host_id          bigint PRIMARY KEY,
    asked_at         float8 NOT NULL,  -- when the list was last wanted
    digest           bytea,  -- of the list; NULL until the host calls
    leaving          boolean NOT NULL DEFAULT false,  -- its user's preferences leave the archive no room
    audit_at         float8,
    distrusted_until float8 NOT NULL DEFAULT 0
);
CREATE INDEX ON host_storage (asked_at);
CREATE INDEX ON host_storage (audit_at);

CREATE TABLE host_file (
    host_id bigint NOT NULL,
    name    text COLLATE "C" NOT NULL,
    nbytes  bigint NOT NULL,
    present boolean NOT NULL,  -- else it is still being downloaded
    PRIMARY KEY (host_id, name)
);
CREATE INDEX ON host_file (name);

-- Hosts know a file by its content, and the operator by the name that it was put under.
CREATE TABLE host_file_label (name text COLLATE "C" PRIMARY KEY, label text NOT NULL);
CREATE INDEX ON host_file_label (label);

CREATE TABLE host_transfer (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    host_id    bigint NOT NULL,
    kind       text NOT NULL,
    name       text COLLATE "C" NOT NULL,
    nbytes     bigint NOT NULL,
    md5        text NOT NULL,
    source     text COLLATE "C" NOT NULL,  -- the stored input that a put holds, until the backend releases it
    purpose    text NOT NULL,
    stripe_id  bigint,  -- until the archive has seen how it ended
    state      text NOT NULL DEFAULT 'waiting',
    attempt    smallint NOT NULL DEFAULT 0,
    reason     text NOT NULL DEFAULT '',
    version    text,  -- of the stored upload of a get
    created_at float8 NOT NULL,
    ended_at   float8,
    due_at     float8 NOT NULL  -- when it expires, is to be cleaned up, or is to be purged
);
CREATE INDEX ON host_transfer (host_id, id);
CREATE INDEX ON host_transfer (host_id, id) WHERE ended_at IS NULL;
CREATE INDEX ON host_transfer (due_at);
CREATE INDEX ON host_transfer (name);
CREATE INDEX ON host_transfer (stripe_id) WHERE stripe_id IS NOT NULL;
CREATE INDEX ON host_transfer (created_at) WHERE purpose IN ('repair', 'audit');

CREATE TABLE archive_file (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name         text NOT NULL UNIQUE,
    nbytes       bigint NOT NULL,
    sha256       text NOT NULL,
    key          bytea NOT NULL,
    needed       integer NOT NULL,  -- any so many chunks of a stripe rebuild it
    chunks       integer NOT NULL,
    repair_at    integer NOT NULL,
    durability   float8 NOT NULL,
    server_copy  boolean NOT NULL DEFAULT true,
    drop_asked   boolean NOT NULL,
    wanted_until float8 NOT NULL DEFAULT 0,
    created_at   float8 NOT NULL
);

CREATE TABLE archive_stripe (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    file_id      bigint NOT NULL REFERENCES archive_file ON DELETE CASCADE,
    position     integer NOT NULL,
    nbytes       bigint NOT NULL,
    chunk_bytes  bigint NOT NULL,
    margin       integer NOT NULL DEFAULT 0,  -- as last seen, so that the most endangered go first
    due_at       float8 NOT NULL DEFAULT 0,
    leased_until float8 NOT NULL DEFAULT 0,
    UNIQUE (file_id, position)
);
CREATE INDEX ON archive_stripe (due_at);

CREATE TABLE archive_chunk (
    stripe_id bigint NOT NULL REFERENCES archive_stripe ON DELETE CASCADE,
    number    integer NOT NULL,
    digest    text COLLATE "C" NOT NULL,  -- the first 40 digits of its SHA-256, which name it everywhere
    md5       text NOT NULL,
    on_server boolean NOT NULL,  -- it then holds the stored input of that name
    PRIMARY KEY (stripe_id, number)
);
CREATE INDEX ON archive_chunk (digest);
