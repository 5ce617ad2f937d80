//! A real nginx on a node, with the example that we ship.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use crate::{Background, Run, built, node, sh, wait_until};

pub const HTTPS: &str = "https://feed.example.org/feed";
pub const HTTP: &str = "http://feed.example.org/feed";
pub const CA_FILE: &str = "/etc/nginx/feed.pem";

pub const TOKEN_FILE: &str = "/etc/nginx/feed-token.conf";

const LOG: &str = "/run/nginx-access.log";

/// One process, that serves `/srv` as `feed.example.org`.
pub struct Nginx(pub Background);

pub struct Served {
    pub path: String,
    pub status: u16,
    /// With the headers.
    pub bytes: u64,
}

fn with_log(example: String) -> String {
    example.replace("root /srv;", &format!("root /srv; access_log {LOG} short;"))
}

impl Nginx {
    pub fn start() -> Self {
        Self::start_with(with_log)
    }

    /// Serves every file below `/srv`, and not only a feed's.
    pub fn start_for_any_file() -> Self {
        Self::start_with(|example| with_log(example).replace("return 404;", ""))
    }

    /// It asks for no token.
    pub fn start_with(edit: impl FnOnce(String) -> String) -> Self {
        let is_open = |line: &&str| !line.contains("feed_token") && !line.contains(TOKEN_FILE);
        Self::start_edited(|example| edit(example.split_inclusive('\n').filter(is_open).collect()))
    }

    /// It asks for the token that this file sets, in place of the example's.
    pub fn start_with_token_in(file: &str) -> Self {
        Self::start_edited(|example| example.replace(TOKEN_FILE, file))
    }

    /// `edit` changes the example, which also gets a port without TLS.
    fn start_edited(edit: impl FnOnce(String) -> String) -> Self {
        assert!(node::is_inside());
        let example = built::project().join("deploy/examples/nginx-feed.conf");
        let site = fs::read_to_string(example).unwrap().replace("443 ssl;", "443 ssl; listen 80;");
        let main = format!(
            "daemon off; master_process off; pid /run/nginx.pid; events {{ worker_connections 900; }}
             http {{ log_format short '$uri $status $bytes_sent'; access_log off; {} }}",
            edit(site)
        );
        fs::write("/etc/nginx/nginx.conf", main).unwrap();
        sh("cd /etc/nginx; [ ! -e feed.pem ] || exit 0; echo 127.0.0.1 feed.example.org >>/etc/hosts
            openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=feed \
                -addext subjectAltName=DNS:feed.example.org -keyout feed-key.pem -out feed.pem")
        .ok();
        let nginx = Command::new("nginx").in_background();
        wait_until("nginx listens", || TcpStream::connect("127.0.0.1:80").is_ok());
        Self(nginx)
    }

    pub fn wait_for_a_request(&self) {
        let size = || fs::metadata(LOG).unwrap().len();
        let before = size();
        wait_until("nginx has had a request", || size() > before);
    }

    /// The requests since the last call.
    pub fn served(&self) -> Vec<Served> {
        // It logs a request after the reply, but before it takes the next.
        sh("curl -s http://127.0.0.1/end").ok();
        let log = || fs::read_to_string(LOG).unwrap();
        wait_until("nginx has logged", || log().contains("/end "));
        let served = |line: &str| {
            let [path, status, bytes] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            Served {
                path: path.into(),
                status: status.parse().unwrap(),
                bytes: bytes.parse().unwrap(),
            }
        };
        let all = log().lines().map(served).filter(|it| it.path != "/end").collect();
        fs::write(LOG, "").unwrap();
        all
    }
}
