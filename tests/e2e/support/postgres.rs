//! A real Postgres server for one test, which listens on a private Unix socket.

use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use tempfile::TempDir;

use super::*;

const NOBODY: u32 = 65_534;

pub struct Postgres {
    directory: TempDir,
    pub url: String,
}

impl Postgres {
    pub fn start() -> Self {
        let directory = TempDir::new().unwrap();
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(directory.path(), Some(NOBODY), None).unwrap();
        }
        let socket = directory.path().display().to_string();
        let postgres = Self {
            directory,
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

    /// Starts the server on the existing data directory.
    pub fn resume(&self) {
        let options = format!(
            "-k {} -c listen_addresses= -c fsync=off",
            self.directory.path().display()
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

    /// Starts PgBouncer in front of this server, with extra `settings`. Returns it and its URL.
    pub fn pgbouncer(&self, port: u16, settings: &str) -> (Daemon, String) {
        let directory = self.directory.path();
        let socket = directory.display();
        let config = format!(
            "[databases]\npostgres = host={socket} user=test\n[pgbouncer]\n\
             unix_socket_dir = {socket}\nlisten_port = {port}\nauth_type = any\n{settings}\n"
        );
        let file = directory.join(format!("pgbouncer-{port}.ini"));
        std::fs::write(&file, config).unwrap();
        let mut pgbouncer = self.program(tool_path("ZEROSHOT_TEST_PGBOUNCER"));
        let pgbouncer = Daemon(pgbouncer.arg("--quiet").arg(file).spawn().unwrap());
        let listener = directory.join(format!(".s.PGSQL.{port}"));
        eventually("PgBouncer listens", || {
            UnixStream::connect(&listener).is_ok()
        });
        (pgbouncer, format!("{}&port={port}", self.url))
    }

    /// Returns a command for one of Postgres's programs. Under root it runs as `nobody`, because
    /// Postgres refuses to run as root.
    fn program(&self, name: impl AsRef<Path>) -> Command {
        let mut program = command(tool_path("ZEROSHOT_TEST_POSTGRES").join(name));
        program
            .current_dir(self.directory.path())
            .env("PGDATA", self.directory.path().join("data"));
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
