-- Wakes idle feeders and backends. No trigger fires for a scheduler request, because transactions that notify
-- commit one at a time. Each machine's feeder announces its workers' requests instead.
CREATE FUNCTION announce_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NOTIFY musterd_change;
    RETURN NULL;
END $$;

CREATE TRIGGER announce AFTER INSERT ON batch EXECUTE FUNCTION announce_change();
CREATE TRIGGER announce AFTER UPDATE ON catalog EXECUTE FUNCTION announce_change();
CREATE TRIGGER announce AFTER UPDATE OF held, place, reserved_until OR DELETE ON open_job
    EXECUTE FUNCTION announce_change();
CREATE TRIGGER announce AFTER UPDATE OF overdue ON running_task EXECUTE FUNCTION announce_change();
CREATE TRIGGER announce AFTER DELETE ON ended_task EXECUTE FUNCTION announce_change();
CREATE TRIGGER announce AFTER INSERT OR UPDATE OF attempts ON chore EXECUTE FUNCTION announce_change();
CREATE TRIGGER announce AFTER UPDATE OF banned ON host EXECUTE FUNCTION announce_change();
CREATE TRIGGER announce AFTER UPDATE OF banned_at ON account EXECUTE FUNCTION announce_change();

-- A row's ids fit in a page, and compressing them took longer than all else about the row.
ALTER TABLE input_expiry ALTER job_ids SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160);
