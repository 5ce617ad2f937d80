//! No server keeps a run going or fills its memory. Mocks show what no real one will.

use std::io::{self, BufWriter, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use rig::node::{self, on_node};
use rig::slapd::Slapd;
use serde_json::json;

use super::ldap::small_directory;
use super::scim::{mock, mock_users, ok, page, use_server, users};
use super::*;

/// Under caps that an unbounded run would meet.
#[track_caller]
fn assert_stops(cause: &str) {
    let before = files();
    let ran = sh("ulimit -d 200000; exec timeout 60 nsscachectl sync").run();
    assert!(ran.code == Some(1) && ran.stderr.contains(cause), "no {cause:?} in {ran:?}");
    assert_eq!(files(), before, "{cause}");
    let status = ctl(&["status"]).run();
    assert!(status.code == Some(1) && status.stderr.contains(cause), "no {cause:?} in {status:?}");
}

fn head(tag: u8, length: usize) -> Vec<u8> {
    [&[tag, 0x84][..], &u32::try_from(length).unwrap().to_be_bytes()].concat()
}

fn ber(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    [head(tag, parts.concat().len()), parts.concat()].concat()
}

/// The client, and the BER of its request's id.
struct Asker<'a>(&'a mut dyn Write, &'a [u8]);

impl Asker<'_> {
    fn send(&mut self, reply: &[u8]) -> io::Result<()> {
        self.0.write_all(&ber(0x30, &[self.1, reply]))
    }

    fn entry(&mut self, n: usize) -> io::Result<()> {
        self.send(&ber(0x64, &[&ber(4, &[format!("uid=u{n}").as_bytes()]), &ber(0x30, &[])]))
    }

    fn end_page(&mut self, cookie: usize) -> io::Result<()> {
        let value = ber(0x30, &[b"\x02\x01\0", &ber(4, &[&cookie.to_be_bytes()])]);
        let control = ber(0x30, &[&ber(4, &[b"1.2.840.113556.1.4.319"]), &ber(4, &[&value])]);
        self.send(&[ber(0x65, &[b"\x0a\x01\0\x04\0\x04\0"]), ber(0xa0, &[&control])].concat())
    }
}

/// Gets the request's number on its connection.
type Answer = fn(&mut Asker<'_>, usize) -> io::Result<()>;

fn ldap_mock(answer: Answer) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let uri = format!("ldap://{}", listener.local_addr().unwrap());
    let serve = move |client: std::net::TcpStream| -> io::Result<()> {
        let (mut request, mut replies) = ([0; 4096], BufWriter::new(&client));
        for number in 1.. {
            let length = (&client).read(&mut request)?;
            let Ok((_, message)) = ldap3::asn1::parse_tag(&request[..length]) else { break };
            let id = message.expect_constructed().unwrap().remove(0).expect_primitive().unwrap();
            let mut asker = Asker(&mut replies, &ber(2, &[&id]));
            match request[..length].windows(14).any(|it| it == b"namingContexts") {
                true => asker.send(&ber(0x65, &[b"\x0a\x01\0\x04\0\x04\0"]))?,
                false => answer(&mut asker, number)?,
            }
            replies.flush()?;
        }
        Ok(())
    };
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|client| drop(thread::spawn(move || serve(client))))
    });
    uri
}

fn trickle(client: &mut dyn Write) -> io::Result<()> {
    loop {
        client.write_all(b" ").and_then(|()| client.flush())?;
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
#[ignore = "needs root"]
fn no_ldap_server_keeps_a_run_going() {
    on_node(|| {
        node::install();
        let slapd = Slapd::start(&(small_directory() + &user("uid=a", "a", 10_001, "")), "");
        configure(&Slapd::config(&slapd.uri), "max_entries = 2");
        sync();
        for limit in ["max_entries = 1", "max_reply_bytes = 99", "max_fetched_bytes = 400"] {
            configure(&Slapd::config(&slapd.uri), limit);
            assert_stops(&format!("{})", limit.replace("= ", "(")));
        }

        let (few, brief) = ("max_entries = 5000", "max_run_seconds = 0.5\nldap_timelimit = 0");
        let cases: &[(Answer, _, _)] = &[
            (|to, _| to.entry(0).and_then(|()| to.end_page(0)), "", "makes no progress"),
            (|to, _| (0..).try_for_each(|n| to.entry(n)), few, "max_entries"),
            (|to, n| to.entry(0).and_then(|()| to.end_page(n)), "", "makes no progress"),
            (|to, n| to.entry(n).and_then(|()| to.end_page(0)), few, "max_entries"),
            (|to, n| to.end_page(n), "", "makes no progress"),
            (
                |to, _| loop {
                    to.send(&ber(0x73, &[&ber(4, &[b"ldap://a"])]))?
                },
                few,
                "max_entries",
            ),
            (
                |to, n| {
                    to.entry(n)?;
                    let uri = |at| ber(4, &[format!("ldap://{n}/{at}").as_bytes()]);
                    (0..4_000).try_for_each(|at| to.send(&ber(0x73, &[&uri(at)])))?;
                    to.end_page(n)
                },
                few,
                "max_entries",
            ),
            (|to, _| to.0.write_all(&head(0x30, 0xffff_fff0)), "", "max_reply_bytes"),
            (
                |to, _| {
                    let levels = (0..500_000).rev().map(|below| head(0x30, 6 * below));
                    to.send(&ber(0x64, &[&levels.collect::<Vec<_>>().concat()]))
                },
                "",
                "malformed",
            ),
            (|_, _| Ok(()), brief, "max_run_seconds"),
            (
                |to, _| to.0.write_all(&head(0x30, 1 << 27)).and_then(|()| trickle(to.0)),
                brief,
                "max_run_seconds",
            ),
        ];
        for &(answer, changes, cause) in cases {
            configure(&Slapd::config(&slapd.uri), "");
            sync();
            configure(&Slapd::config(&ldap_mock(answer)), changes);
            assert_stops(cause);
        }
    });
}

/// Sends `body` after a head that names no length.
fn streaming(encoding: &'static str, body: fn(&mut dyn Write) -> io::Result<()>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let _ = write!(client, "HTTP/1.1 200 OK\r\nContent-Encoding: {encoding}\r\n\r\n");
            let _ = body(&mut client);
        }
    });
    url
}

#[test]
#[ignore = "needs root"]
fn no_scim_server_keeps_a_run_going() {
    on_node(|| {
        node::install();
        sh("head -c 300M /dev/zero | gzip -1 >/tmp/zeros.gz").ok();
        let good = mock_users(|_, from, _| ok(page(&users(0..2), from, 2)));
        let endless = || mock_users(|_, from, _| ok(json!({"Resources": users(from..from + 100)})));
        let by_cursor = |new_each: usize| {
            let pages = AtomicUsize::new(0);
            mock(move |_, _| {
                let n = pages.fetch_add(1, Relaxed);
                let users = users(n * new_each..(n + 1) * new_each);
                ok(json!({"Resources": users, "nextCursor": n.to_string()}))
            })
        };
        let (few, small) = ("max_entries = 5000", "max_reply_bytes = 1000000");
        let plain = |body| streaming("identity", body);
        for (url, changes, cause) in [
            (endless(), few, "max_entries"),
            (endless(), "max_fetched_bytes = 100000", "max_fetched_bytes"),
            (by_cursor(100), few, "max_entries"),
            (by_cursor(1), "scim_max_cursor_pages = 50", "scim_max_cursor_pages"),
            (by_cursor(0), "", "makes no progress"),
            (plain(|to| io::copy(&mut io::repeat(b' '), to).map(drop)), small, "max_reply_bytes"),
            (
                streaming("gzip", |to| to.write_all(&fs::read("/tmp/zeros.gz")?)),
                small,
                "max_reply_bytes",
            ),
            (plain(|to| to.write_all(&vec![b'['; 500_000])), "", "not JSON"),
            (plain(trickle), "max_run_seconds = 0.5\nscim_timeout = 0", "max_run_seconds"),
            (
                mock(|_, _| ("429 Slow\r\nRetry-After: 200".into(), json!({}))),
                "max_run_seconds = 100",
                "max_run_seconds",
            ),
        ] {
            use_server(&good, "maps = passwd");
            sync();
            use_server(&url, &format!("maps = passwd\n{changes}"));
            assert_stops(cause);
        }
    });
}
