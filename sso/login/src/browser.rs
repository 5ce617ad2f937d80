//! Opening a browser, and hearing where the issuer sends it.

use std::collections::BTreeMap;
use std::env;
use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use url::{Url, form_urlencoded};

const USUAL_ADDRESS: &str = "http://127.0.0.1/callback";
const MAX_HEAD_BYTES: usize = 64 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);

type Query = BTreeMap<String, String>;

/// Over SSH, a browser would open on another screen, or crawl through a forwarded one.
pub fn is_at_hand() -> bool {
    let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    let has_screen =
        cfg!(any(target_os = "macos", windows)) || is_set("DISPLAY") || is_set("WAYLAND_DISPLAY");
    is_set("BROWSER") || (has_screen && !is_set("SSH_CONNECTION"))
}

/// The address has been shown, so a failure loses nothing.
pub fn open(url: &Url) {
    let (program, arguments): (_, &[_]) = match env::var_os("BROWSER").filter(|it| !it.is_empty()) {
        Some(own) => (own, &[]),
        // `start` would need a shell, which reads an address as commands.
        None if cfg!(windows) => ("rundll32".into(), &["url.dll,FileProtocolHandler"]),
        None if cfg!(target_os = "macos") => ("open".into(), &[]),
        None => ("xdg-open".into(), &[]),
    };
    if is_at_hand() {
        // kubectl and ssh wait for whoever holds our output open.
        let mut command = Command::new(program);
        command
            .args(arguments)
            .arg(url.as_str())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let _ = command.spawn();
    }
}

pub struct Callback {
    url: Url,
    listeners: Vec<TcpListener>,
}

impl Callback {
    pub fn listen(url: Option<Url>, port: Option<u16>) -> Result<Self> {
        let mut url = url.map_or(Url::parse(USUAL_ADDRESS), Ok)?;
        let mut listen = || {
            let mut listeners =
                vec![TcpListener::bind((Ipv4Addr::LOCALHOST, url.port().or(port).unwrap_or(0)))?];
            let port = listeners[0].local_addr()?.port();
            // A browser may take `localhost` for either, and nobody else must get the code there.
            match (url.host_str() == Some("localhost"))
                .then(|| TcpListener::bind((Ipv6Addr::LOCALHOST, port)))
            {
                Some(Err(error)) if error.kind() == ErrorKind::AddrInUse => return Err(error),
                other => listeners.extend(other.and_then(Result::ok)),
            }
            let _ = url.set_port(Some(port));
            Ok(listeners)
        };
        let listeners =
            listen().context("listening for the browser; --flow device needs no port")?;
        Ok(Self { url, listeners })
    }

    /// An issuer compares it as text, and one that has no path is registered without a slash.
    pub fn address(&self) -> String {
        let text = self.url.as_str();
        if self.url.path() == "/" { text.trim_end_matches('/') } else { text }.into()
    }

    /// Any local user can connect, so only a request with `state` counts.
    pub fn wait_for_code(self, state: &str, timeout: Duration) -> Result<String> {
        let (send, arrived) = mpsc::channel();
        for listener in self.listeners {
            let (send, state) = (send.clone(), state.to_owned());
            thread::spawn(move || {
                // A browser opens connections that it may never use.
                for stream in listener.incoming().flatten() {
                    let (send, state) = (send.clone(), state.clone());
                    thread::spawn(move || answer(stream, &state).map(|query| send.send(query)));
                }
            });
        }
        let waited = arrived.recv_timeout(timeout).ok();
        let mut query =
            waited.with_context(|| format!("no login within {} s", timeout.as_secs()))?;
        query.remove("code").ok_or_else(|| {
            let said =
                ["error", "error_description"].map(|key| query.remove(key).unwrap_or_default());
            anyhow!("the issuer refuses: {}", said.join(" "))
        })
    }
}

fn answer(mut stream: TcpStream, state: &str) -> Option<Query> {
    let query = read_query(&mut stream).filter(|it| it.get("state").is_some_and(|it| it == state));
    let (status, text) = match &query {
        Some(query) if query.contains_key("code") => {
            ("200 OK", "You can go back to the terminal now.")
        }
        Some(_) => ("200 OK", "The login has failed. The terminal says why."),
        None => ("404 Not Found", "This is not the login that is awaited here."),
    };
    let head = format!("HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nConnection: close");
    let _ = write!(stream, "{head}\r\nContent-Length: {}\r\n\r\n{text}", text.len());
    query
}

fn read_query(stream: &mut TcpStream) -> Option<Query> {
    stream.set_read_timeout(Some(HEAD_TIMEOUT)).ok()?;
    let (mut head, mut length) = (vec![0; MAX_HEAD_BYTES], 0);
    loop {
        length += stream.read(&mut head[length..]).ok().filter(|&count| count > 0)?;
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&head[..length]).ok()?.is_complete() {
            let (_, query) = request.path?.split_once('?')?;
            return Some(form_urlencoded::parse(query.as_bytes()).into_owned().collect());
        }
    }
}
