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
