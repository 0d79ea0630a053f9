//! A proxy between a target and the real Docker engine, with which a test disturbs their traffic.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

use super::*;

/// Sees the first line of each request before the engine does. If it returns a status and a body,
/// those are the reply, and the engine never gets the request.
type Interceptor = dyn Fn(&str) -> Option<(u16, Value)> + Send + Sync;

pub struct DockerProxy {
    directory: TempDir,
    /// The open connections, or `None` while the proxy is down and closes every new one.
    clients: Arc<Mutex<Option<Vec<UnixStream>>>>,
}

impl DockerProxy {
    pub fn start(intercept: impl Fn(&str) -> Option<(u16, Value)> + Send + Sync + 'static) -> Self {
        let directory = TempDir::new().unwrap();
        let listener = UnixListener::bind(directory.path().join("docker.sock")).unwrap();
        let clients = Arc::new(Mutex::new(Some(Vec::new())));
        let shared = clients.clone();
        let intercept: Arc<Interceptor> = Arc::new(intercept);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if let Some(open) = &mut *shared.lock().unwrap() {
                    open.push(client.try_clone().unwrap());
                    let intercept = intercept.clone();
                    std::thread::spawn(move || relay(client, &*intercept));
                }
            }
        });
        Self { directory, clients }
    }

    /// Returns the value for `DOCKER_HOST`.
    pub fn host(&self) -> String {
        format!("unix://{}/docker.sock", self.directory.path().display())
    }

    pub fn set_up(&self, is_up: bool) {
        let open = std::mem::replace(&mut *self.clients.lock().unwrap(), is_up.then(Vec::new));
        for client in open.into_iter().flatten() {
            let _ = client.shutdown(Shutdown::Both);
        }
    }
}

fn relay(mut client: UnixStream, intercept: &Interceptor) -> std::io::Result<()> {
    let host = std::env::var("DOCKER_HOST").unwrap_or("/var/run/docker.sock".into());
    let mut engine = UnixStream::connect(host.replace("unix://", ""))?;
    let mut replies = engine.try_clone()?;
    let mut to_client = client.try_clone()?;
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut replies, &mut to_client);
        to_client.shutdown(Shutdown::Both)
    });
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = client.read(&mut buffer) {
        let text = String::from_utf8_lossy(&buffer[..length]);
        let request = text
            .lines()
            .next()
            .filter(|line| line.ends_with(" HTTP/1.1"));
        let Some((status, body)) = request.and_then(intercept) else {
            engine.write_all(&buffer[..length])?;
            continue;
        };
        let body = body.to_string();
        let headers = format!("connection: close\r\ncontent-length: {}", body.len());
        client.write_all(format!("HTTP/1.1 {status} \r\n{headers}\r\n\r\n{body}").as_bytes())?;
        std::io::copy(&mut client, &mut std::io::sink())?;
    }
    engine.shutdown(Shutdown::Both)
}
