//! TLS, proxies, and the token on its way.

use std::net::{Shutdown, TcpStream};
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};
use std::{io, thread};

use rig::{Background, wait_until};

use super::super::ldap::make_certificates;
use super::*;

/// The TLS server answers with a web page, so that is how far a good handshake gets.
const ANSWERED: &str = "the reply is not JSON";

fn serve_tls(name: &str) -> Background {
    let serve = "exec openssl s_server -quiet -www -accept 127.0.0.1:443 -key $name.key -cert $name.pem 2>/dev/null";
    let server = sh(serve).env("name", name).current_dir("/tmp").in_background();
    wait_until("it listens", || TcpStream::connect("127.0.0.1:443").is_ok());
    server
}

#[test]
#[ignore = "needs root"]
fn https_is_verified_unless_the_site_says_otherwise() {
    on_node(|| {
        node::install();
        make_certificates("new own $named; new leaf $named -addext basicConstraints=CA:FALSE");
        for (name, trusted) in [("server", "ca"), ("own", "own"), ("leaf", "leaf")] {
            let (_server, trusted) = (serve_tls(name), format!("/tmp/{trusted}.pem"));
            let trusting = format!("scim_tls_cacertfile = {trusted}");
            for (host, changes, cause) in [
                ("127.0.0.1", "", "invalid peer certificate"),
                ("127.0.0.1", "scim_verify_ssl =", "in scim_tls_cacertfile"),
                ("127.0.0.1", "scim_verify_ssl = ''", "in scim_tls_cacertfile"),
                ("127.0.0.1", "scim_tls_cacertfile = /tmp/client.pem", "in scim_tls_cacertfile"),
                ("localhost", &trusting, "not valid for name"),
                ("127.0.0.1", &trusting, ANSWERED),
                ("127.0.0.1", "scim_verify_ssl = False", ANSWERED),
            ] {
                use_server(&format!("https://{host}"), changes);
                assert!(!assert_fails_unchanged(cause).stderr.contains("trying again"));
            }
            use_server("https://127.0.0.1", "");
            assert!(ctl(&["sync"]).env("SSL_CERT_FILE", trusted).run().stderr.contains(ANSWERED));
        }
    });
}

/// A proxy on port 1080. It tunnels to the TLS server, and answers a plain request itself, keeping
/// the connection. It tells each request's method and target, less the query, and its credentials.
fn start_proxy() -> Receiver<String> {
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:1080").unwrap(), channel());
    let serve = move |mut client: &TcpStream| -> io::Result<()> {
        let mut lines = BufReader::new(client).lines().map_while(Result::ok);
        while let Some(first) = lines.next() {
            let head: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
            let credentials = head.iter().find_map(|it| it.strip_prefix("Proxy-Authorization:"));
            let target = first.split('?').next().unwrap().trim_end_matches(" HTTP/1.1");
            sender.send(format!("{target}{}", credentials.unwrap_or_default())).unwrap();
            if first.starts_with("CONNECT") {
                let server = TcpStream::connect("127.0.0.1:443")?;
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
                let pass = |mut from: &TcpStream, mut to: &TcpStream| {
                    let _ = io::copy(&mut from, &mut to);
                    let _ = to.shutdown(Shutdown::Write);
                };
                thread::scope(|scope| {
                    scope.spawn(|| pass(client, &server));
                    pass(&server, client);
                });
                break;
            }
            let body = page(&users(0..2), 0, 2).to_string();
            write!(client, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
        }
        Ok(())
    };
    thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(serve(&client))));
    requests
}

#[test]
#[ignore = "needs root"]
fn a_proxy_is_asked_what_curl_asks_it() {
    on_node(|| {
        node::install();
        make_certificates("");
        let (_server, requests) = (serve_tls("server"), start_proxy());
        let (plain, secure) = ("http://server.test:81", "https://server.test");
        for (url, variables, is_used) in [
            (plain, "http_proxy=127.0.0.1", true),
            ("http://only-the-proxy-knows.test", "ALL_PROXY=http://127.0.0.1:1080/", true),
            (plain, "http_proxy=http://d%5Cann:p%40s:s@127.0.0.1", true),
            (plain, "HTTP_PROXY=127.0.0.1 https_proxy=127.0.0.1", false),
            (secure, "HTTPS_PROXY=127.0.0.1 no_proxy=rver.test", true),
            (secure, "https_proxy=HTTP://d%5Cann:p%40s:s@127.0.0.1", true),
            (secure, "http_proxy=127.0.0.1", false),
            (secure, "https_proxy=127.0.0.1 NO_PROXY=a,.test", false),
        ] {
            let asked_by = |command: &mut Command| {
                let ran =
                    command.envs(variables.split(' ').filter_map(|it| it.split_once('='))).run();
                let mut asked: Vec<_> = requests.try_iter().collect();
                asked.dedup();
                (asked, ran)
            };
            use_server(url, "maps = passwd\nscim_tls_cacertfile = /tmp/ca.pem");
            let (curls, _) = asked_by(Command::new("curl").args(["-k", &format!("{url}/Users")]));
            let (ours, ran) = asked_by(&mut ctl(&["sync"]));
            assert_eq!((&ours, ours.len()), (&curls, is_used.into()), "{variables}: {ran:?}");
            assert_eq!(ran.code == Some(0), is_used && url != secure, "{variables}: {ran:?}");
            assert_eq!(ran.stderr.contains(ANSWERED), url == secure, "{variables}: {ran:?}");
        }
        let ran = ctl(&["sync"]).env("https_proxy", "ann:hunter2@127.0.0.1:1").run();
        assert!(ran.stderr.contains("$https_proxy") && !ran.stderr.contains("hunter2"), "{ran:?}");
    });
}

#[test]
#[ignore = "needs root"]
fn a_token_that_leaves_the_machine_without_tls_gets_a_warning() {
    on_node(|| {
        node::install();
        sh("echo '127.0.0.1 server.test' >>/etc/hosts").ok();
        let url = mock_users(|_, from, _| ok(page(&users(0..2), from, 2)));
        let _requests = start_proxy();
        for (host, proxy, warns) in [
            ("localhost", "", false),
            ("localhost", "127.0.0.1", false),
            ("localhost", "server.test", true),
            ("server.test", "", true),
        ] {
            use_server(&url.replace("127.0.0.1", host), "maps = passwd");
            let ran = ctl(&["sync"]).env("http_proxy", proxy).run();
            let warnings = ran.stderr.matches("the token travels without TLS").count();
            assert_eq!((ran.code, warnings), (Some(0), warns.into()), "{host} {proxy}: {ran:?}");
        }
        use_server(&url.replace("127.0.0.1", "server.test"), "");
        assert_eq!(sync().matches("without TLS").count(), 1, "once for users and groups");
    });
}
