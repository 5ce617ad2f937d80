//! The proxy, in front of a real API server. Only the kubelet is imitated, since it needs a runtime.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::thread;

use data_encoding::BASE64;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::{ServerConnection, StreamOwned};

use super::*;

const MAPS: &str = "/api/v1/namespaces/team-a/configmaps";

/// It sends a line of log, or echoes what comes after an upgrade.
fn start_kubelet() {
    let (config, listener) =
        (https::server_config(), TcpListener::bind("127.0.0.1:10250").unwrap());
    thread::spawn(move || {
        for socket in listener.incoming() {
            let stream =
                StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket.unwrap());
            thread::spawn(|| answer_as_kubelet(BufReader::new(stream)));
        }
    });
}

fn answer_as_kubelet(mut stream: BufReader<impl Read + Write>) -> io::Result<()> {
    let head: Vec<_> =
        (&mut stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    let switching = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade:";
    let Some(key) = head.iter().find_map(|line| line.strip_prefix("Sec-Websocket-Key: ")) else {
        if head.iter().any(|line| line.contains("/containerLogs/")) {
            write!(stream.get_mut(), "HTTP/1.1 200 OK\r\n\r\nlogged\n")?;
        } else {
            write!(stream.get_mut(), "{switching} SPDY/3.1\r\n\r\n")?;
        }
        loop {
            let mut word = [0; 4];
            stream.read_exact(&mut word)?;
            stream.get_mut().write_all(&word)?;
        }
    };
    let challenge = format!("{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11");
    let proof = BASE64.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, challenge.as_bytes()).as_ref());
    let agreed =
        format!("Sec-WebSocket-Accept: {proof}\r\nSec-WebSocket-Protocol: v5.channel.k8s.io");
    write!(stream.get_mut(), "{switching} websocket\r\n{agreed}\r\n\r\n")?;
    loop {
        // A short frame: its kind, length and mask. Channel 0 is the input, and 1 the output.
        let mut start = [0; 6];
        stream.read_exact(&mut start)?;
        let mut data = vec![0; usize::from(start[1] & 0x7f)];
        stream.read_exact(&mut data)?;
        data.iter_mut().zip(start[2..].iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
        if let (0x82, [0, input @ ..]) = (start[0], &*data) {
            stream.get_mut().write_all(&[&[0x82, start[1] & 0x7f, 1], input].concat())?;
        }
    }
}

#[test]
#[ignore = "needs root"]
fn it_impersonates_passes_streams_and_cuts_just_those_that_have_lost_something() {
    on_kube_node!({
        let (site, issuer) = (write_maps(), Provider::start(9001, &["ec"]));
        write_policy(&issuer.entry(""));
        let cluster = Cluster::start_with(
            "--feature-gates=TranslateStreamCloseWebsocketRequests=false --disable-admission-plugins=ServiceAccount",
        );
        create_namespaces_and_role();
        assert_eq!(bind(&tenant("team-a", "team-a", "tenant"), FROM_FOLDER).code, Some(0));
        start_kubelet();
        cluster.apply(
            "{apiVersion: v1, kind: Node, metadata: {name: n1}, status: {addresses: [{type: InternalIP, address: 127.0.0.1}]}}",
        );
        sh("kubectl -n team-a run job --image=none --overrides='{\"spec\": {\"nodeName\": \"n1\"}}'").ok();
        let proxy = Server::proxy(FROM_FOLDER);
        let [ann, bob, cy, eve] = ["ann", "bob", "cy", "eve"].map(|it| issuer.token(it, json!({})));

        let own = whoami(kube::PROXY_PORT, CA_FILE, &bob);
        assert_eq!(own["groups"], json!(["dir:lab", "dir:team-b", "system:authenticated"]));
        for sent in [
            "Impersonate-User: admin",
            "impersonate-GROUP: a",
            "Impersonate-Uid: 0",
            "Impersonate-Extra-A: b",
        ] {
            assert_eq!(whoami(kube::PROXY_PORT, CA_FILE, &format!("{bob}\r\n{sent}"))["code"], 403);
        }
        for sent in [
            "Connection: Impersonate-User, Impersonate-Group, Impersonate-Uid",
            "Authorization: Bearer admin-token",
        ] {
            assert_eq!(
                whoami(kube::PROXY_PORT, CA_FILE, &format!("{bob}\r\n{sent}")),
                own,
                "{sent}"
            );
        }
        let refusal = whoami(kube::PROXY_PORT, CA_FILE, &eve);
        assert!(refusal["code"] == 401 && refusal["message"].to_string().contains("is disabled"));
        assert_eq!(whoami(kube::PROXY_PORT, CA_FILE, "admin-token")["code"], 401);
        // One connection is no one user's, and an upgrade that is turned down opens no tunnel.
        let (mut shared, list) = (proxy.connect(), format!("GET {MAPS}"));
        let upgrade = "Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\n";
        for (headers, status) in
            [(bearer(&ann), 200), (bearer(&bob) + upgrade, 403), (String::new(), 401)]
        {
            assert_eq!(shared.exchange(&list, &headers, "").0, status);
        }
        let decisions = proxy.audit().into_iter().map(|mut line| line["decision"].take());
        let [yes, no] = ["allowed", "refused"];
        assert_eq!(
            Vec::from_iter(decisions),
            [yes, no, no, no, no, yes, yes, no, no, yes, yes, no]
        );

        let watch = |token: &str| {
            let mut connection = proxy.connect();
            let line = format!("{list}?watch=1&resourceVersion=0");
            assert_eq!(connection.ask(&line, &bearer(token), "").status, 200);
            connection
        };
        let [mut of_ann, mut of_cy] = [watch(&ann), watch(&cy)];
        let kubectl = |words: &str| {
            let flags =
                format!("-s https://127.0.0.1:8444 --certificate-authority {CA_FILE} -n team-a");
            as_user("/home/ann", &format!("exec kubectl {flags} --token {ann} {words}"))
        };
        fs::write("/run/large", "x".repeat(900_000)).unwrap();
        kubectl("create configmap first --from-literal a=b").ok();
        assert!(of_ann.chunk().contains("first") && of_cy.chunk().contains("first"));
        let mut streams = [("logs -f job", "logged\n"), ("exec -i job -- cat", "typed\n")].map(
            |(words, expected)| {
                let mut child =
                    kubectl(words).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
                child.stdin.as_mut().unwrap().write_all(b"typed\n").unwrap();
                let mut line = String::new();
                BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
                assert_eq!(line, expected);
                rig::Background(child)
            },
        );
        let mut forward = proxy.connect();
        let line = "POST /api/v1/namespaces/team-a/pods/job/portforward";
        assert_eq!(forward.ask(line, &(bearer(&ann) + upgrade), "").status, 101);
        forward.send("ping");
        assert_eq!(forward.take(4), "ping");

        // cy gains a group, which cuts nothing.
        site.write("group", "lab:*:10000:\nteam-a:*:10001:cy\nteam-b:*:10002:cy\n");
        assert_eq!((&*of_ann.rest(), &*forward.rest()), ("", ""));
        wait_until("kubectl ends", || {
            streams.iter_mut().all(|it| it.0.try_wait().unwrap().is_some())
        });
        sh("kubectl -n team-a create configmap second").ok();
        assert!(of_cy.chunk().contains("second"));
        site.write("shadow", SHADOW.replace("cy:*:::::::", "cy:*::::::1:"));
        assert_eq!(of_cy.rest(), "");
        let cuts = proxy.audit().into_iter().filter(|line| line["decision"] == "cut");
        let reasons = Vec::from_iter(cuts.map(|mut line| line["reason"].take()));
        assert_eq!(reasons[..4], ["dir:ann is no longer in dir:team-a"; 4]);
        assert_eq!(reasons[4..], ["cy is refused: this user is disabled, has expired or has left"]);

        site.write("group", GROUPS);
        kubectl("create configmap large --from-file /run/large").ok();
        assert_eq!(kubectl("get configmap large -o jsonpath={.data.large}").ok().len(), 900_000);
        let of_ann = watch(&ann);
        write_policy("");
        of_ann.rest();
        assert!(proxy.audit().last().unwrap()["reason"].to_string().contains("has no issuer"));

        write_policy(&issuer.entry(""));
        fs::write(cluster::ADMIN_TOKEN_FILE, "expired\n").unwrap();
        wait_until("the new token is read", || {
            whoami(kube::PROXY_PORT, CA_FILE, &ann)["code"] == 502
        });
        let written = json!(proxy.audit()).to_string() + &proxy.log();
        for part in [&ann, &bob, &cy, &eve, "admin-token"].iter().flat_map(|it| it.split('.')) {
            assert!(!written.contains(part), "{part}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_web_console_watches_over_a_websocket_with_its_token_as_a_protocol() {
    on_kube_node!({
        write_maps();
        let issuer = Provider::start(9001, &["ec"]);
        write_policy(&issuer.entry("groups_prefix = 'team:'"));
        let (_cluster, token) = (Cluster::start(), issuer.token("ann", json!({})));
        let proxy = Server::proxy(FROM_FOLDER);
        create_namespaces_and_role();
        assert_eq!(bind(&tenant("team-a", "team-a", "tenant"), FROM_FOLDER).code, Some(0));
        let seen = whoami(kube::PROXY_PORT, CA_FILE, &token);
        assert_eq!([&seen["username"], &seen["groups"][1]], ["dir:ann", "team:team-a"]);
        sh(&format!("nsscache-kube why ann watch cm -n team-a {FROM_FOLDER}")).ok();
        let watch = |token: &str| {
            let headers = format!(
                "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nOrigin: https://console\r\n\
                 Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\
                 Sec-WebSocket-Protocol: base64.binary.k8s.io, base64url.bearer.authorization.k8s.io.{}\r\n",
                data_encoding::BASE64URL_NOPAD.encode(token.as_bytes())
            );
            proxy.connect().ask(&format!("GET {MAPS}?watch=1"), &headers, "").status
        };
        assert_eq!([&token, &issuer.token("bob", json!({})), "forged"].map(watch), [101, 403, 401]);
    });
}
