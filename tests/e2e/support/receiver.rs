//! An HTTP server on loopback that records the notifications that it is sent.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::*;

#[derive(Clone)]
pub struct Received {
    pub path: String,
    /// By their names in lower case.
    pub headers: HashMap<String, String>,
    pub body: String,
    pub was_accepted: bool,
}

#[derive(Clone)]
pub struct Receiver {
    pub address: String,
    requests: Arc<Mutex<Vec<Received>>>,
    /// The status, with any further lines of the head. With an empty one, no answer is given.
    answer: Arc<Mutex<String>>,
}

impl Received {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

impl Receiver {
    pub fn start(answer: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self {
            address: listener.local_addr().unwrap().to_string(),
            requests: Arc::default(),
            answer: Arc::new(Mutex::new(answer.into())),
        };
        let server = receiver.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = server.clone();
                std::thread::spawn(move || server.serve(stream));
            }
        });
        receiver
    }

    pub fn url_flag(&self) -> String {
        format!("--url=http://{}/hook/a-secret-path", self.address)
    }

    pub fn answer_with(&self, answer: &str) {
        *self.answer.lock().unwrap() = answer.into();
    }

    pub fn requests(&self) -> Vec<Received> {
        self.requests.lock().unwrap().clone()
    }

    /// Waits for the request with this number, counted from 1.
    #[track_caller]
    pub fn request(&self, number: usize) -> Received {
        eventually("a notification arrives", || self.requests().len() >= number);
        self.requests().swap_remove(number - 1)
    }

    /// Returns `None` if the sender has gone, as a killed server does.
    fn serve(&self, stream: TcpStream) -> Option<()> {
        let mut reader = BufReader::new(stream);
        let mut lines = reader.by_ref().lines().map_while(Result::ok);
        let path = lines.next()?.split(' ').nth(1)?.to_owned();
        let headers: HashMap<_, _> = lines
            .map_while(|line| {
                let (name, value) = line.split_once(": ")?;
                Some((name.to_lowercase(), value.to_owned()))
            })
            .collect();
        let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
        reader.read_exact(&mut body).ok()?;
        let body = String::from_utf8(body).unwrap();
        let answer = self.answer.lock().unwrap().clone();
        self.requests.lock().unwrap().push(Received {
            path,
            headers,
            body,
            was_accepted: answer.starts_with('2'),
        });
        if answer.is_empty() {
            return reader.read_to_end(&mut Vec::new()).ok().map(drop);
        }
        let head = format!("HTTP/1.1 {answer}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        reader.get_mut().write_all(head.as_bytes()).ok()
    }
}
