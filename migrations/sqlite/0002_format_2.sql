-- 1 if the run's submitter was purged. The row is then deleted when the run ends, even if it fails.
ALTER TABLE secrets ADD COLUMN erase_at_end BIGINT NOT NULL DEFAULT 0;

-- 1 if members may merge with the team's Git credentials through graphs of their own.
ALTER TABLE teams ADD COLUMN any_delivery BIGINT NOT NULL DEFAULT 0;

-- A JSON list. If it has any patterns, the team's environments may use only those images.
ALTER TABLE teams ADD COLUMN images TEXT NOT NULL DEFAULT '[]';

-- 1 if the team's containers may reach only the operator's hosts.
ALTER TABLE teams ADD COLUMN fixed_network BIGINT NOT NULL DEFAULT 0;

-- The hosts that trusted preparation has reached. A scope is a repository, or a hook's digest.
CREATE TABLE learned_hosts (
    team TEXT NOT NULL,
    scope TEXT NOT NULL,
    host TEXT NOT NULL,
    PRIMARY KEY (team, scope, host)
);

-- JSON: what the run's containers may reach, and the hosts that they asked for.
ALTER TABLE runs ADD COLUMN network TEXT NOT NULL DEFAULT 'null';

-- How often the team's cache has been cleared. It is a part of the cache's keys on every server.
ALTER TABLE teams ADD COLUMN cache_generation BIGINT NOT NULL DEFAULT 0;

-- The parts of attachments whose run has not been submitted yet. They then move to `packs`.
CREATE TABLE uploads (
    team TEXT NOT NULL,
    run TEXT NOT NULL,
    id TEXT NOT NULL,
    size BIGINT NOT NULL,
    uploaded_at BIGINT NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (team, run, id)
);

-- 1 if the run was unfinished in the backup that it comes from. It is ended, and waits to be resumed.
ALTER TABLE runs ADD COLUMN is_restored BIGINT NOT NULL DEFAULT 0;

-- JSON: the approvals that the run waits for, or its unanswered question.
ALTER TABLE runs ADD COLUMN requests TEXT NOT NULL DEFAULT '[]';
CREATE INDEX runs_with_requests ON runs (team, number) WHERE requests <> '[]';
-- 1 while the run only waits for people.
ALTER TABLE runs ADD COLUMN is_idle BIGINT NOT NULL DEFAULT 0;
-- 0 from the time that the run becomes idle until it has a place within its team's limit again.
ALTER TABLE runs ADD COLUMN has_team_slot BIGINT NOT NULL DEFAULT 1;

-- What has reached a live run from outside, such as a stop. The server that owns the run acts on
-- each row. A row is deleted with its reply, or when the run finishes.
CREATE TABLE commands (
    run BIGINT NOT NULL REFERENCES runs (number),
    -- A second command with the same key changes nothing.
    key TEXT NOT NULL,
    -- JSON.
    body TEXT NOT NULL,
    issued_at BIGINT NOT NULL,
    -- The event to audit if the run accepts the command, as JSON.
    audit TEXT NOT NULL DEFAULT 'null',
    PRIMARY KEY (run, key)
);
INSERT INTO commands (run, key, body, issued_at)
SELECT number, 'stop', '{"type":"stop"}', updated_at FROM runs
WHERE stop_requested = 1 AND state IN ('queued', 'running');
ALTER TABLE runs DROP COLUMN stop_requested;

-- An older server that was frozen during this migration cannot renew its lease, and so it exits.
UPDATE servers SET instance = '';

-- JSON: the trigger, the merge plan and the runs that come before this one.
ALTER TABLE runs ADD COLUMN links TEXT NOT NULL DEFAULT '{}';
-- 1 until the runs that come before this one have succeeded. No server takes it from the queue.
ALTER TABLE runs ADD COLUMN is_blocked BIGINT NOT NULL DEFAULT 0;
-- When the run stopped being blocked.
ALTER TABLE runs ADD COLUMN ready_at BIGINT;
-- When the run is failed if it has not started.
ALTER TABLE runs ADD COLUMN start_by BIGINT;

-- Which blocked runs to look at when a run of a lineage ends.
CREATE TABLE dependencies (
    lineage TEXT NOT NULL,
    blocked_run TEXT NOT NULL,
    PRIMARY KEY (lineage, blocked_run)
);
CREATE INDEX dependencies_by_run ON dependencies (blocked_run);

CREATE TABLE plans (
    id TEXT PRIMARY KEY,
    team TEXT NOT NULL,
    submission_key TEXT NOT NULL,
    digest TEXT NOT NULL,
    submitted_at BIGINT NOT NULL,
    -- The id of one of its runs. The plan is shown, and deleted, with that run.
    first_run TEXT NOT NULL,
    -- JSON.
    body TEXT NOT NULL,
    UNIQUE (team, submission_key)
);
CREATE INDEX plans_by_team ON plans (team, submitted_at);

-- Work that any server may do, such as polling a forge. `subject` is the id of what it is about.
CREATE TABLE background_tasks (
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    due_at BIGINT NOT NULL,
    -- A wake-up does not make the task due before this, which keeps to a remote's rate limit.
    not_before BIGINT NOT NULL DEFAULT 0,
    -- The wake-ups that no finished attempt has seen.
    wakeups BIGINT NOT NULL DEFAULT 1,
    -- The attempts that have failed in a row, and the last one's error.
    failures BIGINT NOT NULL DEFAULT 0,
    problem TEXT NOT NULL DEFAULT '',
    -- The `instance` of the server that is doing it, or ''.
    claimed_by TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (kind, subject)
);
CREATE INDEX background_tasks_by_time ON background_tasks (kind, due_at);

CREATE TABLE triggers (
    id TEXT PRIMARY KEY,
    team TEXT NOT NULL,
    name TEXT NOT NULL,
    -- The user who set it, and the key that it acts with. The key is '' on a target without keys.
    owner TEXT NOT NULL,
    key_id TEXT NOT NULL,
    -- JSON.
    body TEXT NOT NULL,
    -- The webhook's secret, encrypted.
    sealed BLOB NOT NULL,
    is_paused BIGINT NOT NULL DEFAULT 0,
    -- Grows when the trigger is set, paused or resumed, so that no firing from before is recorded.
    revision BIGINT NOT NULL DEFAULT 0,
    -- The next tick, or the time from which the next poll lists the changed issues.
    resume_from BIGINT NOT NULL,
    -- No tick, label or comment from before this time can fire any more.
    handled_until BIGINT NOT NULL,
    -- The lineage of the last run that it started.
    last_lineage TEXT NOT NULL DEFAULT '',
    UNIQUE (team, name)
);

-- `key` names the tick, label or comment, which is therefore acted on once.
CREATE TABLE firings (
    team TEXT NOT NULL,
    key TEXT NOT NULL,
    trigger_id TEXT NOT NULL,
    at BIGINT NOT NULL,
    recorded_at BIGINT NOT NULL,
    outcome TEXT NOT NULL,
    cause TEXT NOT NULL,
    url TEXT NOT NULL,
    reason TEXT NOT NULL,
    run TEXT NOT NULL,
    PRIMARY KEY (trigger_id, key)
);
CREATE INDEX firings_by_key ON firings (team, key);
CREATE INDEX firings_by_trigger ON firings (trigger_id, recorded_at);

-- A comment on an issue. It follows the runs of a lineage, or with '' says why none was started.
CREATE TABLE status_comments (
    id TEXT PRIMARY KEY,
    team TEXT NOT NULL,
    url TEXT NOT NULL,
    lineage TEXT NOT NULL,
    fired_at BIGINT NOT NULL,
    -- JSON: the firing, and the comment as it was last written to the forge.
    body TEXT NOT NULL,
    posted TEXT NOT NULL DEFAULT 'null'
);
CREATE INDEX status_comments_by_url ON status_comments (team, url, fired_at);
CREATE INDEX status_comments_by_lineage ON status_comments (lineage);

-- Where notifications go. `owner` is as in `connections`. `body` and `last_failure` hold JSON.
CREATE TABLE receivers (
    id TEXT PRIMARY KEY,
    team TEXT NOT NULL,
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    -- The URL and the signing secrets, encrypted.
    sealed BLOB NOT NULL,
    is_disabled BIGINT NOT NULL DEFAULT 0,
    dropped BIGINT NOT NULL DEFAULT 0,
    last_success_at BIGINT,
    last_failure TEXT NOT NULL DEFAULT 'null',
    UNIQUE (team, owner, name)
);

-- The notifications that have not arrived yet.
CREATE TABLE notifications (
    id TEXT PRIMARY KEY,
    receiver TEXT NOT NULL,
    due_at BIGINT NOT NULL,
    attempts BIGINT NOT NULL DEFAULT 0,
    -- JSON.
    body TEXT NOT NULL
);
CREATE INDEX notifications_by_receiver ON notifications (receiver, due_at);

-- The first user of a name in a team has that name as their `id`. A later one has the name, a tab
-- and a number. Wherever another table names a user, it holds this id.
CREATE TABLE users (
    team TEXT NOT NULL,
    id TEXT NOT NULL,
    name TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    removed_at BIGINT,
    -- The id in `accounts`, or ''.
    account TEXT NOT NULL DEFAULT '',
    -- 1 if the user was removed, and their account may not sign in to the team.
    is_blocked BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (team, id)
);
CREATE INDEX users_by_name ON users (name, team);
CREATE INDEX users_by_account ON users (account);
INSERT INTO users (team, id, name, created_at)
SELECT team, name, name, MIN(created_at) FROM api_keys GROUP BY team, name;

ALTER TABLE api_keys RENAME COLUMN name TO user_id;
-- Logins and CI jobs have keys too. `job` holds JSON.
ALTER TABLE api_keys ADD COLUMN kind TEXT NOT NULL DEFAULT 'api';
ALTER TABLE api_keys ADD COLUMN renewable_until BIGINT;
ALTER TABLE api_keys ADD COLUMN job TEXT NOT NULL DEFAULT 'null';
-- The id of the key that made this one, or ''. For earlier keys, the audit log has it.
ALTER TABLE api_keys ADD COLUMN created_by TEXT NOT NULL DEFAULT '';
UPDATE api_keys SET created_by = made.creator FROM (
    SELECT creator, substr(detail, CASE action WHEN 'key/create' THEN 1 ELSE length(detail) - 15 END, 16) AS id
    FROM (SELECT body ->> '$.keyId' AS creator,
            body ->> '$.action' AS action,
            body ->> '$.detail' AS detail
        FROM audit WHERE is_refusal = 0
            AND (body LIKE '%"action":"key/create"%' OR body LIKE '%"action":"key/rotate"%')) AS entries
) AS made WHERE made.id = api_keys.id AND made.creator IS NOT NULL;
CREATE INDEX api_keys_by_user ON api_keys (team, user_id);

-- The people whom the identity provider has signed in. `body` holds JSON.
CREATE TABLE accounts (
    id TEXT PRIMARY KEY,
    body TEXT NOT NULL,
    -- The provider's refresh token, encrypted.
    sealed BLOB NOT NULL,
    -- When the provider last answered for the account, and until when its logins therefore work.
    checked_at BIGINT NOT NULL,
    valid_until BIGINT NOT NULL,
    -- 1 if an operator has removed the person from the whole target. They then join no further team.
    is_blocked_everywhere BIGINT NOT NULL DEFAULT 0
);

-- Here and in `trust_rules`, `body` holds JSON, and `created_by` is the id of a key.
CREATE TABLE group_rules (
    team TEXT NOT NULL,
    name TEXT NOT NULL,
    created_by TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (team, name)
);

CREATE TABLE trust_rules (
    team TEXT NOT NULL,
    name TEXT NOT NULL,
    issuer TEXT NOT NULL,
    created_by TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (team, name)
);

-- The id tokens that CI jobs have traded for keys. `id` and `retry_digest` are hashes.
CREATE TABLE used_id_tokens (
    id TEXT PRIMARY KEY,
    retry_digest TEXT NOT NULL,
    uses BIGINT NOT NULL DEFAULT 1,
    expires_at BIGINT NOT NULL
);

-- The command lines that wait for a person to confirm their login. `id` is a hash of the device's
-- secret code. `body` and `decision` hold JSON.
CREATE TABLE devices (
    id TEXT PRIMARY KEY,
    user_code TEXT NOT NULL UNIQUE,
    body TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    polled_at BIGINT NOT NULL DEFAULT 0,
    -- The least time between two polls, in milliseconds.
    poll_interval BIGINT NOT NULL,
    decision TEXT NOT NULL DEFAULT 'null'
);

-- JSON: the server's version, size and disk use.
ALTER TABLE servers ADD COLUMN report TEXT NOT NULL DEFAULT 'null';

-- What runs have used on each day, for reports. Unlike `spending`, which enforces limits, it takes
-- corrections. It follows from the ledger.
CREATE TABLE costs (
    day BIGINT NOT NULL,
    team TEXT NOT NULL,
    submitter TEXT NOT NULL,
    repository TEXT NOT NULL,
    model TEXT NOT NULL,
    tokens DOUBLE PRECISION NOT NULL,
    -- In billionths of a US dollar.
    cost DOUBLE PRECISION NOT NULL,
    unpriced_tokens DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (day, team, submitter, repository, model)
) WITHOUT ROWID;
INSERT INTO costs
SELECT day, team, submitter, repository, model, SUM(tokens), SUM(ROUND(cost * 1e9)),
    SUM(CASE WHEN cost = 0 AND usage LIKE '%"costUsd":null%' THEN tokens ELSE 0 END)
FROM (SELECT at / 86400000 AS day, team, submitter, repository, usage,
        COALESCE((SELECT fact.body ->> '$.agent.model' FROM ledger AS fact
            WHERE fact.run = number AND fact.seq = (SELECT MAX(seq) FROM ledger AS earlier
                WHERE earlier.run = number AND earlier.kind = 'fact' AND earlier.seq < ledger.seq)
        ), '') AS model,
        CAST(COALESCE(CAST(ledger.body ->> '$.tokens.inputTokens' AS BIGINT), 0)
            + COALESCE(CAST(ledger.body ->> '$.tokens.outputTokens' AS BIGINT), 0)
            + COALESCE(CAST(ledger.body ->> '$.tokens.cacheReadInputTokens' AS BIGINT), 0)
            + COALESCE(CAST(ledger.body ->> '$.tokens.cacheCreationInputTokens' AS BIGINT), 0)
            AS DOUBLE PRECISION) AS tokens,
        CAST(ledger.body ->> '$.known_cost' AS DOUBLE PRECISION) AS cost
    FROM runs JOIN ledger ON ledger.run = number
    WHERE ledger.kind = 'decision' AND ledger.body LIKE '{"type":"charge",%') AS charges
GROUP BY day, team, submitter, repository, model;
