-- An owner without a row has the defaults.
CREATE TABLE owner_limits (
    owner      text PRIMARY KEY,
    definition jsonb NOT NULL  -- an OwnerLimits
);

-- These could name another owner's job. The next cycle writes them anew.
DELETE FROM job_comment WHERE comment LIKE 'held back for starving job %';
