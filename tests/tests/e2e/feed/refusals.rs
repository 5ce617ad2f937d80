//! A web server that does not end its replies.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::{sleep, spawn};
use std::time::Duration;

use super::*;

/// Serves `/srv`, but leaves a reply to `misbehave` after its head, if the path has `part` in it.
fn mock(part: &'static str, misbehave: fn(&mut TcpStream) -> std::io::Result<()>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/feed", listener.local_addr().unwrap());
    let answer = move |mut client: TcpStream| {
        let head = BufReader::new(&client).lines().map_while(Result::ok);
        let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
        let path = head[0].split(' ').nth(1).unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")?;
        match path.contains(part) {
            true => misbehave(&mut client),
            false => client.write_all(&fs::read(format!("/srv{path}"))?),
        }
    };
    spawn(move || {
        listener.incoming().flatten().for_each(|client| drop(spawn(move || answer(client))))
    });
    url
}

#[test]
#[ignore = "needs root"]
fn an_endless_or_stalled_reply_ends_the_pull() {
    on_node(|| {
        set_up(100);
        publish("").ok();
        pull("/srv/feed").ok();
        write_users("/srv/maps", 1..100);
        publish("").ok();
        let endless = |client: &mut TcpStream| loop {
            client.write_all(&[b'x'; 4096])?;
        };
        assert_pull_is_refused(&mock("manifest", endless), "larger than the limit");
        assert_pull_is_refused(&mock("delta", endless), "longer than its stated size");

        let silent = |_: &mut TcpStream| {
            sleep(Duration::from_secs(600));
            Ok(())
        };
        let dripping = |client: &mut TcpStream| loop {
            client.write_all(b"x")?;
            sleep(Duration::from_millis(500));
        };
        let another_node =
            spawn(move || pull(&format!("{} --dir /tmp/new", mock("manifest", silent))).run());
        assert_pull_is_refused(&mock("delta", dripping), "the server is stalled");
        let ran = another_node.join().unwrap();
        assert!(ran.code == Some(1) && ran.stderr.contains("the server is stalled"), "{ran:?}");
    });
}
