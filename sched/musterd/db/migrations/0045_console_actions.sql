-- What was done in the console. Only the newest rows are kept. They name hosts and users by id alone.
CREATE TABLE console_action (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    done_at    float8 NOT NULL,
    token_name text NOT NULL,  -- no reference, since the record must outlast the token
    owner      text,           -- the token's; NULL for an operator
    action     text NOT NULL,
    subject    text NOT NULL,  -- such as 'batch 3'
    page       text NOT NULL,  -- the subject's, such as 'batches/3'
    outcome    text            -- NULL until it has ended
);
