//! A real Postgres of the test's own, on a private socket.

use std::os::unix::process::CommandExt;

use tempfile::TempDir;

use super::*;

const NOBODY: u32 = 65_534;

pub struct Postgres {
    folder: TempDir,
    pub url: String,
}

impl Postgres {
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(folder.path(), Some(NOBODY), None).unwrap();
        }
        let socket = folder.path().display().to_string();
        let postgres = Self {
            folder,
            url: format!("postgres://test@localhost/postgres?host={socket}"),
        };
        postgres
            .program("initdb")
            .args([
                "--username=test",
                "--auth=trust",
                "--encoding=UTF8",
                "--no-sync",
            ])
            .text();
        postgres.resume();
        postgres
    }

    pub fn resume(&self) {
        let options = format!(
            "-k {} -c listen_addresses= -c fsync=off",
            self.folder.path().display()
        );
        self.program("pg_ctl")
            .args(["start", "--log=log", "-o", &options])
            .text();
    }

    pub fn stop(&self) {
        self.program("pg_ctl").args(["stop", "--mode=fast"]).text();
    }

    pub fn execute(&self, sql: &str) {
        self.program("psql")
            .args([&self.url, "--command", sql])
            .text();
    }

    /// Postgres refuses to run as root.
    fn program(&self, name: &str) -> Command {
        let mut program = command(tool("ZEROSHOT_TEST_POSTGRES").join(name));
        program
            .current_dir(self.folder.path())
            .env("PGDATA", self.folder.path().join("data"));
        if rustix::process::geteuid().is_root() {
            program.uid(NOBODY).gid(NOBODY);
        }
        program
    }

    pub fn restart(&self) {
        self.stop();
        self.resume();
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self
            .program("pg_ctl")
            .args(["stop", "--mode=immediate"])
            .output();
    }
}
