-- The heartbeats by which feeders count each other. Losing them loses nothing.
CREATE UNLOGGED TABLE feeder (
    name    text PRIMARY KEY,
    seen_at float8 NOT NULL  -- by the database's clock, the one that all machines share
);
