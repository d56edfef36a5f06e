-- What has been learned of hosts, batches and apps. All of it can be learned again.

ALTER TABLE host_version
    ADD failure_rate float8 NOT NULL DEFAULT 0,
    ADD slowness     float8 NOT NULL DEFAULT 1,
    ADD computed     float8 NOT NULL DEFAULT 0,
    ADD held         float8 NOT NULL DEFAULT 0;

-- Seconds for which the task was expected to queue on its host.
ALTER TABLE running_task ADD wait float4 NOT NULL DEFAULT 0;
ALTER TABLE ended_task ADD wait float4 NOT NULL DEFAULT 0;

-- One row for each open batch. Written by the planner alone.
CREATE TABLE batch_plan (
    batch_id   bigint PRIMARY KEY,
    app_id     bigint NOT NULL,
    due_at     float8 NOT NULL,
    ends_after float8,  -- its forecast; NULL while it has none
    ends_by    float8,
    waits      boolean NOT NULL,  -- some of its jobs wait for any host
    plan       bytea NOT NULL  -- MessagePack: a Plan
) WITH (fillfactor = 50);

CREATE TABLE app_pace (
    app_id bigint PRIMARY KEY,
    pace   bytea NOT NULL  -- MessagePack: a Pace
) WITH (fillfactor = 50);
