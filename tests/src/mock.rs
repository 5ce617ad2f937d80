//! A web server for the habits that no real one here has. It takes one request on each connection.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use rustls::{ServerConnection, StreamOwned};

use crate::https;

/// `headers` each end in CRLF.
pub fn reply(status: u16, headers: &str, body: impl ToString) -> String {
    let body = body.to_string();
    format!(
        "HTTP/1.1 {status} -\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// `answer` gets the lines of the head and then the body, and gives a [`reply`]. The result has the requests.
pub fn serve(port: u16, answer: impl FnMut(&str) -> String + Send + 'static) -> Receiver<String> {
    serve_over(port, |socket| socket, answer)
}

pub fn serve_tls(
    port: u16,
    answer: impl FnMut(&str) -> String + Send + 'static,
) -> Receiver<String> {
    let config = https::server_config();
    serve_over(
        port,
        move |socket| StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket),
        answer,
    )
}

fn serve_over<S: Read + Write>(
    port: u16,
    wrap: impl Fn(std::net::TcpStream) -> S + Send + 'static,
    mut answer: impl FnMut(&str) -> String + Send + 'static,
) -> Receiver<String> {
    let (listener, (sender, requests)) =
        (TcpListener::bind(("127.0.0.1", port)).unwrap(), channel());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(|it| BufReader::new(wrap(it))) {
            let head = Vec::from_iter(
                stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
            );
            let length = head.iter().find_map(|line| {
                line.to_lowercase().strip_prefix("content-length: ")?.parse().ok()
            });
            let mut request = head.join("\n") + "\n";
            if !head.is_empty()
                && stream.by_ref().take(length.unwrap_or(0)).read_to_string(&mut request).is_ok()
            {
                let reply = answer(&request);
                let _ = sender.send(request);
                let _ = stream
                    .get_mut()
                    .write_all(reply.as_bytes())
                    .and_then(|()| stream.get_mut().flush());
            }
        }
    });
    requests
}
