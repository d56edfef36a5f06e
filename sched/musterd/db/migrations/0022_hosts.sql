-- Bans, revoked credit, and copies of a machine.

ALTER TABLE account
    ADD banned_at float8,  -- covers all of its hosts, present and future
    ADD revoked_credit float8 NOT NULL DEFAULT 0;  -- so that all credit can be accounted for

-- Until then another machine may have this host's id, so a task that a request leaves out is not lost.
ALTER TABLE host_state ADD shared_until float8 NOT NULL DEFAULT 0;
COMMENT ON COLUMN host_state.rpc_seqno IS 'The lowest number that its next request may have';

-- Seconds by which sending it again has put off its deadline.
ALTER TABLE running_task ADD extension float4 NOT NULL DEFAULT 0;

-- A host whose client state has been copied, and the hosts that were made for the copies.
CREATE TABLE host_copy (
    host_id       bigint PRIMARY KEY,
    original_id   bigint NOT NULL,
    seen_revision bigint,  -- of its host_state when another copy turned up; NULL until one does
    concurrent    boolean NOT NULL DEFAULT false  -- it went on calling after that
);
CREATE INDEX ON host_copy (original_id);
