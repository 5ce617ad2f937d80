//! A node's own CA, and a bare client that sends just the bytes that it is given.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nsscache_net::tls::{ClientConfig, Trust, client_config, provider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConnection, ServerConfig, StreamOwned};
use serde_json::Value;

use crate::{Run, node, sh};

/// It has `server.crt` for 127.0.0.1, `client.crt`, and their keys.
pub const FOLDER: &str = "/run/https";
pub const CA_FILE: &str = "/run/https/ca.crt";

pub fn make_certificates() {
    assert!(node::is_inside());
    if fs::create_dir(FOLDER).is_ok() {
        sh("new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
            $new -subj /CN=rig -keyout ca.key -out ca.crt
            for name in server client; do
                $new -subj /CN=$name -keyout $name.key -out $name.crt -CA ca.crt -CAkey ca.key \\
                    -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
            done")
        .current_dir(FOLDER)
        .ok();
    }
}

pub fn server_config() -> Arc<ServerConfig> {
    make_certificates();
    let certificate = CertificateDer::from_pem_file(format!("{FOLDER}/server.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(format!("{FOLDER}/server.key")).unwrap();
    let builder =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    builder.unwrap().with_no_client_auth().with_single_cert(vec![certificate], key).unwrap().into()
}

pub fn trusting(ca_file: &str) -> ClientConfig {
    client_config(Trust::only(Some(Path::new(ca_file)), None).unwrap(), None).unwrap()
}

pub struct Connection(BufReader<StreamOwned<ClientConnection, TcpStream>>);

#[derive(Debug)]
pub struct Head {
    pub status: u16,
    headers: BTreeMap<String, String>,
}

impl Connection {
    pub fn open(port: u16, tls: &ClientConfig) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let client = ClientConnection::new(tls.clone(), "127.0.0.1".try_into().unwrap()).unwrap();
        Self(BufReader::new(StreamOwned::new(client, socket)))
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    /// `line` is the method and the path. Each of `headers` ends in CRLF.
    pub fn ask(&mut self, line: &str, headers: &str, body: &str) -> Head {
        let length = format!("Content-Length: {}\r\nContent-Type: application/json", body.len());
        self.send(format!("{line} HTTP/1.1\r\nHost: 127.0.0.1\r\n{headers}{length}\r\n\r\n{body}"));
        self.head()
    }

    /// The status and the whole body.
    pub fn exchange(&mut self, line: &str, headers: &str, body: &str) -> (u16, String) {
        let head = self.ask(line, headers, body);
        let body = match head.headers.get("content-length") {
            Some(length) => self.take(length.parse().unwrap()),
            None => {
                std::iter::repeat_with(|| self.chunk()).take_while(|it| !it.is_empty()).collect()
            }
        };
        (head.status, body)
    }

    pub fn exchange_json(&mut self, line: &str, headers: &str, body: &Value) -> Value {
        let (status, text) = self.exchange(line, headers, &body.to_string());
        serde_json::from_str(&text).unwrap_or_else(|_| panic!("{status}: {text}"))
    }

    pub fn head(&mut self) -> Head {
        let status = self.line().split(' ').nth(1).expect("a reply").parse().unwrap();
        let header = || self.line().split_once(": ").map(|it| (it.0.to_lowercase(), it.1.into()));
        Head { status, headers: std::iter::from_fn(header).collect() }
    }

    pub fn chunk(&mut self) -> String {
        let length = usize::from_str_radix(&self.line(), 16).unwrap();
        (self.take(length), self.line()).0
    }

    pub fn take(&mut self, length: usize) -> String {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into()
    }

    /// What else comes before the other side closes it.
    #[track_caller]
    pub fn rest(mut self) -> String {
        let mut bytes = Vec::new();
        let end = self.0.read_to_end(&mut bytes).map_err(|error| error.kind());
        assert_ne!(end, Err(std::io::ErrorKind::WouldBlock), "it stays open");
        String::from_utf8_lossy(&bytes).into()
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line.trim_end().into()
    }
}
