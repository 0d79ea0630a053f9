//! The operations that only Linux has, with fallbacks for other systems.
//!
//! On other systems, stopping a job reaches only the processes in its process group.

pub use self::system::*;

#[cfg(target_os = "linux")]
mod system {
    use std::fs::{self, File};
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::{Path, PathBuf};
    use std::time::Duration;

    use rustix::fs::{CWD, Mode};
    use rustix::process::{self, Pid};

    /// Returns a path to this program that stays valid when an upgrade replaces its file.
    pub fn own_program() -> io::Result<PathBuf> {
        Ok("/proc/self/exe".into())
    }

    /// Returns a path to an open directory that is short enough for a socket's address.
    pub fn short_path(directory: &File, _: &Path) -> PathBuf {
        format!("/proc/self/fd/{}", directory.as_raw_fd()).into()
    }

    pub fn boot_id() -> io::Result<String> {
        Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?
            .trim()
            .into())
    }

    pub fn mounts() -> io::Result<Vec<u8>> {
        fs::read("/proc/self/mountinfo")
    }

    pub fn create_fifo(path: &Path) -> io::Result<()> {
        Ok(rustix::fs::mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?)
    }

    pub fn reflink(copy: &File, source: &File) -> io::Result<()> {
        Ok(rustix::fs::ioctl_ficlone(copy, source)?)
    }

    pub fn sync_file_system(file: &File) -> io::Result<()> {
        Ok(rustix::fs::syncfs(file)?)
    }

    pub fn drop_when_stalled(socket: &socket2::Socket, limit: Duration) -> io::Result<()> {
        socket.set_tcp_user_timeout(Some(limit))
    }

    pub fn become_subreaper() -> io::Result<()> {
        Ok(process::set_child_subreaper(Some(process::getpid()))?)
    }

    pub fn children() -> impl Iterator<Item = Pid> {
        let own = process::getpid().as_raw_nonzero().to_string();
        processes("stat").filter_map(move |(process, stat)| {
            // The state and the parent follow the name, which may hold any character.
            let after_name = stat.rsplit(|byte| *byte == b')').next()?;
            (after_name.split(|byte| *byte == b' ').nth(2)? == own.as_bytes()).then_some(process)
        })
    }

    /// Lists the environment of each process that this user may read. A NUL ends each variable.
    pub fn environments() -> impl Iterator<Item = (Pid, Vec<u8>)> {
        processes("environ")
    }

    fn processes(file: &str) -> impl Iterator<Item = (Pid, Vec<u8>)> {
        fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(move |entry| {
                let process = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
                Some((process, fs::read(entry.path().join(file)).ok()?))
            })
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub use std::env::current_exe as own_program;
    use std::fs::File;
    use std::io::{self, ErrorKind};
    use std::path::{Path, PathBuf};
    use std::process::Command;
    use std::time::Duration;

    use rustix::process::Pid;

    pub fn short_path(_: &File, path: &Path) -> PathBuf {
        path.into()
    }

    pub fn boot_id() -> io::Result<String> {
        run(Command::new("/usr/sbin/sysctl").args(["-n", "kern.bootsessionuuid"]))
    }

    pub fn mounts() -> io::Result<Vec<u8>> {
        Ok(Vec::new())
    }

    pub fn create_fifo(path: &Path) -> io::Result<()> {
        run(Command::new("/usr/bin/mkfifo")
            .args(["-m", "600"])
            .arg(path))
        .map(drop)
    }

    pub fn reflink(_: &File, _: &File) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn sync_file_system(_: &File) -> io::Result<()> {
        rustix::fs::sync();
        Ok(())
    }

    pub fn drop_when_stalled(_: &socket2::Socket, _: Duration) -> io::Result<()> {
        Ok(())
    }

    pub fn become_subreaper() -> io::Result<()> {
        Ok(())
    }

    pub fn children() -> impl Iterator<Item = Pid> {
        std::iter::empty()
    }

    pub fn environments() -> impl Iterator<Item = (Pid, Vec<u8>)> {
        std::iter::empty()
    }

    fn run(command: &mut Command) -> io::Result<String> {
        let output = command.output()?;
        if !output.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }
}
