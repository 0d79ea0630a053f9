//! The forwarder, which runs inside a container that has no network.
//!
//! It listens on loopback, and copies each connection to the Unix socket behind which the server
//! has its proxies. It has no secret or right that the job lacks. It also adds the server's certificate
//! authorities to the image's, and opens tunnels for SSH, which knows no HTTP proxy.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;
use std::time::Duration;

/// The hidden argument that makes the `zeroshot` binary the forwarder.
pub const FORWARD: &str = "__forward";
/// The file name of the socket, in a job's `proxy_directory`.
pub const SOCKET_NAME: &str = "socket";
/// Where a container has its `proxy_directory`. The socket itself is replaced when the server
/// restarts, so it cannot be mounted alone.
pub(crate) const PROXY_DIRECTORY: &str = "/zeroshot/proxy";
/// Where a container has the forwarder's own files.
pub(crate) const PROGRAM_DIRECTORY: &str = "/zeroshot/forwarder";
/// The server's certificate authorities, in `PROGRAM_DIRECTORY`.
pub(crate) const SERVER_AUTHORITIES: &str = "authorities.pem";
/// Those together with the image's. Every container can write here, and no image keeps it.
pub(crate) const ALL_AUTHORITIES: &str = "/dev/shm/.zeroshot-authorities.pem";
/// The forwarder prints this once it is listening.
pub(crate) const READY: &str = "ready";

const IMAGE_AUTHORITIES: [&str; 2] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
];
const RETRY_DELAY: Duration = Duration::from_millis(50);
const BUFFER_BYTES: usize = 64 << 10;

/// Takes `listen ADDRESS`, or `connect HOST PORT` to be SSH's `ProxyCommand`.
pub fn forward(arguments: &[&str]) -> io::Result<()> {
    match arguments {
        ["listen", address] => listen(address.parse().map_err(io::Error::other)?),
        ["connect", host, port] => tunnel_stdio(host, port),
        _ => Err(io::Error::other(format!(
            "the forwarder takes `listen ADDRESS` or `connect HOST PORT`, and not {arguments:?}"
        ))),
    }
}

fn listen(address: SocketAddr) -> io::Result<()> {
    let listener = TcpListener::bind(address)?;
    combine_authorities()?;
    // In a session of its own, it survives a script that signals its whole process group.
    let _ = rustix::process::setsid();
    println!("{READY}");
    // The entry script reads this output to its end before it starts the job's command.
    let null = File::options().write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    loop {
        match listener.accept() {
            Ok((client, _)) => drop(thread::Builder::new().spawn(move || relay(&client))),
            Err(_) => thread::sleep(RETRY_DELAY),
        }
    }
}

fn combine_authorities() -> io::Result<()> {
    let Ok(mut pem) = fs::read(Path::new(PROGRAM_DIRECTORY).join(SERVER_AUTHORITIES)) else {
        return Ok(());
    };
    let of_image = IMAGE_AUTHORITIES
        .iter()
        .find_map(|file| fs::read(file).ok());
    pem.extend(of_image.unwrap_or_default());
    fs::write(ALL_AUTHORITIES, pem)
}

fn relay(client: &TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    let server = wait_for_server();
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || {
            let _ = copy(client, &server);
            server.shutdown(Shutdown::Write)
        })?;
        let _ = copy(&server, client);
        // The server has nothing more to say, perhaps because it has died. A client that was in
        // the middle of a response sees that, and retries.
        client.shutdown(Shutdown::Both)
    })
}

/// While the server restarts, the client's connection is held, and looks only slow.
fn wait_for_server() -> UnixStream {
    let socket = Path::new(PROXY_DIRECTORY).join(SOCKET_NAME);
    loop {
        match UnixStream::connect(&socket) {
            Ok(server) => return server,
            Err(_) => thread::sleep(RETRY_DELAY),
        }
    }
}

fn tunnel_stdio(host: &str, port: &str) -> io::Result<()> {
    let mut server = wait_for_server();
    write!(server, "CONNECT {host}:{port} HTTP/1.1\r\n\r\n")?;
    let mut reader = BufReader::new(server.try_clone()?);
    let mut lines = reader.by_ref().lines().map_while(Result::ok);
    let status = lines.next().unwrap_or_default();
    lines.find(String::is_empty);
    if !status.starts_with("HTTP/1.1 200") {
        // The body is one line, which says why.
        return Err(io::Error::other(lines.next().unwrap_or(status)));
    }
    thread::spawn(move || {
        copy(io::stdin(), &server).and_then(|()| server.shutdown(Shutdown::Write))
    });
    copy(reader, io::stdout())
}

/// Writes each piece as soon as it has been read.
fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length]).and_then(|()| to.flush())?,
        }
    }
}
