-- A submission used to cut short the 7 days for which a failed job's inputs are kept, if it shared them.

WITH failed AS (
    SELECT spec_id, inputs, ended_at FROM ended_job JOIN job ON id = job_id WHERE ending > 2  -- CANCELLED
), lists AS (
    SELECT inputs, ended_at FROM failed WHERE inputs IS NOT NULL UNION ALL
    SELECT definition -> 'inputs', max(ended_at) FROM failed JOIN job_spec ON id = spec_id GROUP BY id
), promised AS (
    SELECT file ->> 'name' AS name, max(ended_at) + 7 * 86400 AS until
    FROM lists, jsonb_array_elements(inputs) file GROUP BY 1
)
UPDATE input_file f SET keep_until = until FROM promised WHERE f.name = promised.name AND keep_until < until;
