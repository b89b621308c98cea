//! One HTTP request on a connection of its own, with exactly the headers given.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use super::{Node, PATIENCE};

pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: String,
}

/// `start` is the method and the path.
pub fn send(address: &str, start: &str, headers: &[&str], body: &str) -> Reply {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    exchange(stream, start, headers, body)
}

pub fn get_on_socket(node: &Node, path: &str) -> Reply {
    let stream = UnixStream::connect(node.socket()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    exchange(stream, &format!("GET {path}"), &["Host: x"], "")
}

fn exchange(mut stream: impl Read + Write, start: &str, headers: &[&str], body: &str) -> Reply {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let request =
        format!("{start} HTTP/1.1\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(request.as_bytes()).unwrap();
    let reply = std::io::read_to_string(stream).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    Reply { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
}
