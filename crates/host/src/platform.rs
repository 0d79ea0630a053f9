//! All that only Linux has. Elsewhere, a job's processes are ended only as far as its process group reaches.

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

    /// It stays good when an upgrade has replaced the program's file.
    pub fn own_program() -> io::Result<PathBuf> {
        Ok("/proc/self/exe".into())
    }

    /// A path to an open folder that fits in a socket's address.
    pub fn short_path(folder: &File, _: &Path) -> PathBuf {
        format!("/proc/self/fd/{}", folder.as_raw_fd()).into()
    }

    pub fn boot_id() -> io::Result<String> {
        Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?
            .trim()
            .into())
    }

    pub fn mounts() -> io::Result<Vec<u8>> {
        fs::read("/proc/self/mountinfo")
    }

    pub fn make_pipe(path: &Path) -> io::Result<()> {
        Ok(rustix::fs::mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?)
    }

    pub fn share_blocks(copy: &File, source: &File) -> io::Result<()> {
        Ok(rustix::fs::ioctl_ficlone(copy, source)?)
    }

    pub fn drop_when_stalled(socket: &socket2::Socket, limit: Duration) -> io::Result<()> {
        socket.set_tcp_user_timeout(Some(limit))
    }

    pub fn adopt_orphans() -> io::Result<()> {
        Ok(process::set_child_subreaper(Some(process::getpid()))?)
    }

    pub fn children() -> impl Iterator<Item = Pid> {
        let own = process::getpid().as_raw_nonzero().to_string();
        processes("stat").filter_map(move |(process, stat)| {
            // After the name, which may hold anything, come the state and the parent.
            let after_name = stat.rsplit(|byte| *byte == b')').next()?;
            (after_name.split(|byte| *byte == b' ').nth(2)? == own.as_bytes()).then_some(process)
        })
    }

    /// Those that we may read, with a NUL after each variable.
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

    pub fn make_pipe(path: &Path) -> io::Result<()> {
        run(Command::new("/usr/bin/mkfifo")
            .args(["-m", "600"])
            .arg(path))
        .map(drop)
    }

    pub fn share_blocks(_: &File, _: &File) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn drop_when_stalled(_: &socket2::Socket, _: Duration) -> io::Result<()> {
        Ok(())
    }

    pub fn adopt_orphans() -> io::Result<()> {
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
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).trim().into()),
            false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr))),
        }
    }
}
