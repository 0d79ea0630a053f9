-- 1 if the run's submitter was purged. The row is then deleted when the run ends, even if it fails.
ALTER TABLE secrets ADD COLUMN erase_at_end BIGINT NOT NULL DEFAULT 0;

-- 1 if members may merge with the team's Git credentials through graphs of their own.
ALTER TABLE teams ADD COLUMN any_delivery BIGINT NOT NULL DEFAULT 0;

-- 1 if the run was unfinished in the backup that it comes from. It is ended, and waits to be resumed.
ALTER TABLE runs ADD COLUMN is_restored BIGINT NOT NULL DEFAULT 0;
