-- The jobs that backfill has given a reserved start, so that any machine's next cycle keeps it.
ALTER TABLE cycle ADD reserved bigint[] NOT NULL DEFAULT '{}';
