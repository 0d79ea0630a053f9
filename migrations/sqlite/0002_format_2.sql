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
    -- The name and the id of the key that set it. The id is '' on a target without keys.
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
