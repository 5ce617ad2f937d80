//! A node trusts neither the server nor the network.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::{sleep, spawn};
use std::time::Duration;

use super::*;

/// The node has serial 2 and the feed 3, and `/srv/good` is a copy of that.
fn set_up_one_behind() {
    set_up(100);
    publish("").ok();
    sh("cp -r /srv/feed /srv/first").ok();
    write_users("/srv/maps", 1..100);
    publish("").ok();
    pull("/srv/feed").ok();
    write_users("/srv/maps", 2..100);
    publish("").ok();
    sh("cp -r /srv/feed /srv/good").ok();
}

fn mend() {
    sh("rm -r /srv/feed; cp -r /srv/good /srv/feed").ok();
}

#[test]
#[ignore = "needs root"]
fn forged_changed_and_cut_files_change_nothing() {
    on_node(|| {
        set_up_one_behind();
        let _nginx = Nginx::start();
        let refused = |cause| {
            assert_pull_is_refused(nginx::HTTP, cause);
            assert_pull_is_refused("/srv/feed", cause);
            mend();
        };
        for (damage, cause) in [
            ("sed -i '$!d' manifest", "it has no signature"),
            (": >manifest", "it has no signature"),
            ("rm manifest", "there is no feed here"),
            ("sed -i '$s/\"serial\":3/\"serial\":4/' manifest", "its signature is wrong"),
            ("truncate -s -9 manifest", "its signature is wrong"),
            ("sed -i 3d manifest", "its signature is damaged"),
            ("truncate -s 1G manifest", "larger than the limit of 64 KiB"),
            ("printf x | dd of=$delta bs=1 seek=30 conv=notrunc", "its SHA-256 is wrong"),
            ("truncate -s -1 $delta", "it is cut short"),
            ("truncate -s 1G $delta", "longer than its stated size"),
            ("rm $delta", ".delta is missing"),
        ] {
            sh(damage).env("delta", file("delta")).current_dir("/srv/feed").ok();
            refused(cause);
        }
        sh("ssh-keygen -q -t ed25519 -N '' -f /srv/other.key").ok();
        sign(&manifest(), "/srv/other.key", "nsscache-feed");
        refused("which --trust does not hold");
        sign(&manifest(), "/srv/feed.key", "git");
        refused("its signature is wrong");

        // What follows is the work of one who has the key.
        let signed = |edit: &dyn Fn(&mut Value)| {
            let mut edited = manifest();
            edit(&mut edited);
            sign(&edited, "/srv/feed.key", "nsscache-feed");
        };
        signed(&|it| {
            it["delta"]["unpacked"] = (it["delta"]["unpacked"].as_u64().unwrap() - 20).into()
        });
        refused("unpacks beyond its stated size");
        let bomb = "cd /srv/feed/files; { gunzip <$delta; head -c 100M /dev/zero; } | gzip -1 >bomb
            digest=$(sha256sum bomb | cut -c-64); echo $digest $(wc -c <bomb); mv bomb 3-$digest.delta";
        let bomb = sh(bomb).env("delta", file("delta")).ok();
        let (digest, bytes) = bomb.trim().split_once(' ').unwrap();
        signed(&|it| {
            (it["delta"]["sha256"], it["delta"]["bytes"]) =
                (digest.into(), bytes.parse::<u64>().unwrap().into())
        });
        refused("unpacks beyond its stated size");
        signed(&|it| it["maps"][0]["sha256"] = "0".repeat(64).into());
        refused("do not give the texts that the manifest lists");
        signed(&|it| it["maps"][0]["bytes"] = u64::MAX.into());
        refused("a feed may hold 4 GiB");
        signed(&|it| it["delta"]["sha256"] = "../../../etc/shadow".into());
        refused("SHA-256 is malformed");
        signed(&|it| it["format"] = 2.into());
        refused("so upgrade it");

        pull(nginx::HTTP).ok();
        assert_node_is_current();
    });
}

#[test]
#[ignore = "needs root"]
fn an_older_serial_or_another_feed_needs_the_operators_word() {
    on_node(|| {
        set_up_one_behind();
        assert_pull_is_refused("/srv/first", "its serial 1 is older than this node's, 2");
        publish("--feed /srv/first").ok();
        assert_pull_is_refused("/srv/first", "its serial 2 has other texts");
        for first in 3..7 {
            write_users("/srv/maps", first..100);
            publish("--feed /srv/other").ok();
        }
        assert_pull_is_refused("/srv/other", "it is another feed");
        pull("/srv/other --start-over").ok();
        assert_node_is_current();
        assert_pull_is_refused("/srv/feed", "`pull --start-over` accepts it");

        fs::write("/etc/nsscache/.nsscache-pull", "{").unwrap();
        assert_pull_is_refused("/srv/feed", "`pull --start-over` replaces it");
        pull("/srv/feed --start-over").ok();
    });
}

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
        set_up_one_behind();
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
        assert!(another_node.join().unwrap().stderr.contains("the server is stalled"));
    });
}
