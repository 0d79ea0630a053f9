-- Times are Unix milliseconds. `heading`, `status`, `scopes` and each `body` hold JSON.

-- `seq`, `state` and `status` follow from the ledger, and change in one transaction with it.
CREATE TABLE runs (
    number BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    team TEXT NOT NULL,
    submitter TEXT NOT NULL,
    submission_key TEXT NOT NULL,
    digest TEXT NOT NULL,
    heading TEXT NOT NULL,
    lower_title TEXT NOT NULL,
    repository TEXT NOT NULL,
    branch TEXT NOT NULL,
    submitted_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    state TEXT NOT NULL,
    status TEXT NOT NULL,
    -- The server that took the run from the queue.
    owner TEXT,
    stop_requested BIGINT NOT NULL DEFAULT 0,
    UNIQUE (team, submission_key)
);
CREATE INDEX runs_by_team ON runs (team, number);
CREATE INDEX runs_by_state ON runs (state, number);

-- Apart from `runs`, whose rows are rewritten with every commit.
CREATE TABLE definitions (
    run BIGINT PRIMARY KEY REFERENCES runs (number),
    body TEXT NOT NULL,
    -- Encrypted, and emptied when the run finishes.
    secrets BYTEA NOT NULL
);

-- A row of the kind `logs` holds several records, and its `seq` is that of the last.
CREATE TABLE ledger (
    run BIGINT NOT NULL REFERENCES runs (number),
    seq BIGINT NOT NULL,
    at BIGINT NOT NULL,
    kind TEXT NOT NULL,
    -- 0 if the entry belongs to no execution.
    execution BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (run, seq)
);
CREATE INDEX ledger_by_kind ON ledger (run, kind, seq);

CREATE TABLE api_keys (
    id TEXT PRIMARY KEY,
    team TEXT NOT NULL,
    name TEXT NOT NULL,
    scopes TEXT NOT NULL,
    -- argon2id, in PHC form.
    hash TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    last_used_at BIGINT,
    revoked_at BIGINT
);
CREATE INDEX api_keys_by_revocation ON api_keys (revoked_at);
