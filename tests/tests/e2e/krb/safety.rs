//! Who can get a ticket, and who cannot.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use data_encoding::{BASE64, HEXLOWER};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce};
use ring::hkdf::{HKDF_SHA256, Salt};

use super::*;

/// Asks as the plugin does, and gives what that would hear.
fn ask_on(node: &str, job: &str, uid: u32) -> String {
    let line = format!("nsscache-krb hook step --job {job} --uid {uid} --gid 10000 </dev/null");
    on(node, &line).ok()
}

/// Leaves the keytab with just this principal's keys.
fn start_other_realm(principal: &str, keytab: &str) -> Background {
    fs::write(keytab, b"\x05\x02").unwrap();
    sh(&format!(
        "printf '%s\n' 'OTHER = {{' 'kdc = 127.0.0.1:89' 'database_name = /run/kdc/other' \
            'key_stash_file = /run/kdc/other-stash' }} >>/etc/krb5.conf
         kdb5_util -r OTHER create -s -P master
         for realm in TEST OTHER; do kadmin.local -r $realm addprinc -pw pw krbtgt/TEST@OTHER; done
         kadmin.local -r OTHER addprinc -randkey {principal}@OTHER
         kadmin.local -r OTHER ktadd -k {keytab} {principal}@OTHER
         printf '[kdcdefaults]\nkdc_listen = 89\nkdc_tcp_listen = 89\n' >/run/kdc/other.conf"
    ))
    .ok();
    let line = "KRB5_KDC_PROFILE=/run/kdc/other.conf exec krb5kdc -n -r OTHER 2>/dev/null";
    let kdc = sh(line).in_background();
    wait_until("the other KDC listens", || TcpStream::connect("127.0.0.1:89").is_ok());
    kdc
}

#[test]
#[ignore = "needs root"]
fn a_node_gets_only_a_short_ticket_and_only_for_a_job_that_runs_there() {
    on_node(|| {
        let (_realm, _slurm) = (Realm::start("require_ticket = true"), Slurm::start());
        for user in ["jdoe", "ann"] {
            kinit(user, "-f -l 10h -r 1d");
            as_user(user, "nsscache-krb deposit").ok();
        }
        let (waiting, _) = sbatch("jdoe", "-w n2 --hold", "true");
        let (ended, _) = sbatch("jdoe", "-w n2 --wait", "true");
        let (job, _) = sbatch("jdoe", "-w n1", STAY);
        wait_until_started(&job);

        let script = "export KRB5CCNAME=$(echo /run/n1/tmp/krb5cc_*); klist -f; ! kinit -R 2>&1
            test $(date +%s -d \"$(klist | awk '/krbtgt/ { print $3, $4 }')\") -le $(date +%s -d 75min)";
        let shown = as_user("jdoe", script).ok();
        let flags = shown.split("Flags: ").nth(1).unwrap().lines().next().unwrap();
        assert!(!flags.contains('R') && shown.contains("can't fulfill"), "{shown}");

        let handed = audit("hand-out");
        let refused = |node, job: &str, uid, why: &str| {
            let before = audit("refusal").len();
            let heard = ask_on(node, job, uid);
            assert!(heard.contains(why), "{heard}");
            assert_one_line(&audit("refusal")[before..].join("\n"), why);
        };
        for elsewhere in [&job, &waiting, &ended] {
            refused("n2", elsewhere, 10_001, "does not run on n2");
        }
        refused("n2", "9999", 10_001, "Slurm has no job 9999");
        refused("n1", &job, 10_002, "is not of uid 10002");
        // A workstation that merely shares a node's short name.
        fs::write("/run/n2/keytab", b"\x05\x02").unwrap();
        add_key("host/n1.office.test", "/run/n2/keytab");
        refused("n2", &job, 10_001, "Slurm has no node n1.office.test");
        // The node's very name, in a realm that ours trusts.
        let _other_kdc = start_other_realm("host/n1.cluster.test", "/run/n2/keytab");
        refused("n2", &job, 10_001, "only host/NAME@TEST, or NAME$ there, may fetch");
        assert_eq!(audit("hand-out"), handed);
        assert_eq!(sh("cat /run/n2/tmp/krb5cc_*").ok(), "");

        // She hears of a node that is refused, and of several keys it uses the one with its name.
        configure("");
        fs::write("/run/n2/keytab", b"\x05\x02").unwrap();
        sh("kadmin.local ktadd -k /run/n2/keytab host/n1.office.test").ok();
        let on_n2 = || output_once_completed(&sbatch("jdoe", "-w n2", "klist -s || echo none").0);
        assert!(on_n2().contains("no Kerberos ticket yet: the keeper refuses"));
        for name in ["n2.cluster", "n1.office", "n1.office"] {
            sh(&format!("kadmin.local ktadd -k /run/n2/keytab host/{name}.test")).ok();
        }
        assert_eq!(on_n2(), "");
    });
}

#[test]
#[ignore = "needs root"]
fn one_user_cannot_touch_anothers_ticket_and_only_users_of_the_cache_have_one() {
    on_node(|| {
        let mut realm = Realm::start("");
        kinit("jdoe", LASTING);
        as_user("jdoe", "nsscache-krb deposit").ok();
        let held = as_user("jdoe", "nsscache-krb status").ok();

        kinit("ann", "-f -l 1h -r 7d");
        assert_eq!(as_user("ann", "nsscache-krb status").run().stdout, "no ticket is held\n");
        as_user("ann", "nsscache-krb deposit; nsscache-krb forget; nsscache-krb forget").ok();
        for (principal, why) in [("stranger", "no user of the cache"), ("jdoe/admin", "to no user")]
        {
            kinit("ann", &format!("-f {principal}"));
            for verb in ["deposit", "status", "forget"] {
                assert_one_line(&as_user("ann", &format!("nsscache-krb {verb}")).run().stderr, why);
            }
        }
        assert_eq!(audit("refusal").len(), 6);

        // Kerberos's own rules decide who a principal is.
        sh(r"sed -i '/^kdc =/a auth_to_local = RULE:[1:$1](stranger)s/.*/ann/\nauth_to_local = DEFAULT' /etc/krb5.conf").ok();
        kinit("ann", "-f stranger");
        as_user("ann", "nsscache-krb deposit").ok();
        assert_eq!(stored(), "10001.ticket\n10002.ticket\n");

        // Her file is of no use under another's name.
        sh("cd /var/lib/nsscache-krb; cp 10001.ticket 10002.ticket").ok();
        realm.start_keeper();
        assert_eq!(audit("trouble: /var/lib/nsscache-krb/10002.ticket: damaged").len(), 1);
        assert_eq!(as_user("ann", "nsscache-krb status").run().stdout, "no ticket is held\n");
        assert_eq!(as_user("jdoe", "nsscache-krb status").ok(), held);
    });
}

#[test]
#[ignore = "needs root"]
fn a_user_who_is_disabled_removed_or_replaced_loses_her_ticket() {
    on_node(|| {
        let (realm, _slurm) = (Realm::start(BRISK), Slurm::start());
        kinit("jdoe", LASTING);
        let (job, _) = sbatch("jdoe", "-w n1", STAY);
        wait_until_started(&job);

        // A map that cannot be read stops the hand-outs, and destroys nothing.
        realm.maps.chmod("shadow", 0o666);
        wait_until("a node is refused", || audit("refusal").concat().contains("world-writable"));
        assert!(has_ticket("n1", &job) && !stored().is_empty());

        realm.maps.write("shadow", "jdoe:*::::::1:\n");
        wait_until("her ticket is gone", || stored().is_empty() && !has_ticket("n1", &job));
        assert_eq!(
            audit("destruction"),
            [
                "destruction: uid 10001: jdoe is refused: this user is disabled, has expired or has left"
            ]
        );
        assert_one_line(&as_user("jdoe", "nsscache-krb deposit").run().stderr, "is disabled");
        realm.maps.write("shadow", "jdoe:*::::::99999:\n");

        // With no node asking, only the keeper's own check can notice.
        sbatch("jdoe", "--hold", "true");
        release();
        wait_until_clean();
        for (passwd, why) in [
            (PASSWD.replace("jdoe", "new"), "jdoe is no user of the cache"),
            (PASSWD.replace("10001", "10009"), "jdoe@TEST has another uid now"),
        ] {
            realm.maps.write("passwd", PASSWD);
            as_user("jdoe", "nsscache-krb deposit").ok();
            realm.maps.write("passwd", passwd);
            wait_until(why, || audit(&format!("destruction: uid 10001: {why}")).len() == 1);
            assert_eq!(stored(), "");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn she_is_never_taken_for_enabled_for_lack_of_news() {
    on_node(|| {
        let realm = Realm::start(BRISK);
        kinit("jdoe", LASTING);
        let deposit = || as_user("jdoe", "nsscache-krb deposit");
        deposit().ok();

        realm.maps.chmod("shadow", 0o666);
        assert_one_line(&deposit().run().stderr, "world-writable");
        add_key("host/n1.cluster.test", "/etc/krb5.keytab");
        let heard = sh("nsscache-krb hook step --job 1 --uid 10001 --gid 10000 </dev/null").ok();
        assert!(heard.contains("world-writable"), "{heard}");
        assert_eq!(stored(), "10001.ticket\n");

        realm.maps.write("shadow", "jdoe:*::::::soon:\n");
        assert_one_line(&deposit().run().stderr, "no sound line in shadow");
        wait_until("her ticket is gone", || stored().is_empty());
        realm.maps.write("shadow", SHADOW);

        // As in an image, whose maps are links to the folder that a pull fills.
        deposit().ok();
        sh("mkdir /run/maps; cp /etc/passwd.cache /run/maps; ln -sf /run/maps/passwd.cache /etc
            nsscachectl deny jdoe --dir /run/maps")
        .ok();
        wait_until("her ticket is gone", || stored().is_empty());
        assert_one_line(&deposit().run().stderr, "`nsscachectl deny` has shut this user out");
        sh("nsscachectl allow jdoe --dir /run/maps").ok();

        let failed = r#"{"passwd":{"last_success":1,"failure":"no server answers"}}"#;
        fs::write("/run/maps/.nsscache-sync", failed).unwrap();
        let news = "a revocation may not arrive: the last sync failed: no server answers";
        wait_until("the keeper says so", || audit("trouble").concat().contains(news));
        let report = as_user("jdoe", "nsscache-krb doctor").run().stdout;
        assert!(report.contains(&format!("FAIL  keeper      {news}")), "{report}");
    });
}

/// A stored ticket is parsed by the same code as one that is handed in.
#[test]
#[ignore = "needs root"]
fn a_ticket_that_lacks_its_names_does_not_end_the_keeper() {
    on_node(|| {
        let mut realm = Realm::start("");
        kinit("jdoe", LASTING);
        as_user("jdoe", "nsscache-krb deposit").ok();
        let path = "/var/lib/nsscache-krb/10001.ticket";
        let file = fs::read(path).unwrap();
        let (head, sealed) = file.split_at("nsscache-ticket 1\n".len() + 12);
        let (heading, nonce) = head.split_last_chunk().unwrap();
        let secret = sh(r"klist -kK | sed -n 's/.*(0x\(.*\))/\1/p' | head -1").ok();
        let secret = HEXLOWER.decode(secret.trim().as_bytes()).unwrap();
        let extracted = Salt::new(HKDF_SHA256, heading).extract(&secret);
        let key = LessSafeKey::new(extracted.expand(&[], &CHACHA20_POLY1305).unwrap().into());
        let (nonce, owner) =
            (|| Nonce::assume_unique_for_key(*nonce), Aad::from(10_001_u32.to_be_bytes()));
        let mut text = key.open_in_place(nonce(), owner, &mut sealed.to_vec()).unwrap().to_vec();

        // The server's realm and name become fields that a later standard might add.
        let at = text.windows(9).rposition(|it| it == b"\xa8\x06\x1b\x04TEST\xa9").unwrap();
        (text[at], text[at + 8]) = (0xab, 0xac);
        key.seal_in_place_append_tag(nonce(), owner, &mut text).unwrap();
        fs::write(path, [head, &text].concat()).unwrap();
        realm.start_keeper();
        assert_eq!(audit(&format!("trouble: {path}: it is not one whole ticket")).len(), 1);
        as_user("jdoe", "nsscache-krb deposit").ok();
    });
}

/// Passes port 7750 on to the keeper, and keeps all that it sees.
fn record_wire() -> Arc<Mutex<Vec<u8>>> {
    let (listener, seen) = (TcpListener::bind("127.0.0.1:7750").unwrap(), Arc::default());
    let all: Arc<Mutex<Vec<u8>>> = Arc::clone(&seen);
    thread::spawn(move || {
        for caller in listener.incoming().flatten() {
            let keeper = TcpStream::connect(KEEPER).unwrap();
            for (from, to) in [(&caller, &keeper), (&keeper, &caller)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                let (all, mut buffer) = (all.clone(), [0; 65_536]);
                thread::spawn(move || {
                    while let Ok(length @ 1..) = from.read(&mut buffer) {
                        all.lock().unwrap().extend(&buffer[..length]);
                        let _ = to.write_all(&buffer[..length]);
                    }
                });
            }
        }
    });
    seen
}

#[test]
#[ignore = "needs root"]
fn tickets_are_encrypted_on_the_wire_and_on_disk_and_outlive_the_keeper_and_its_key() {
    on_node(|| {
        let (mut realm, _slurm, wire) = (Realm::start(""), Slurm::start(), record_wire());
        sh("sed -i s/7749/7750/ /etc/nsscache-krb.toml").ok();
        kinit("jdoe", LASTING);
        as_user("jdoe", "srun klist -s").ok();
        let disk = fs::read("/var/lib/nsscache-krb/10001.ticket").unwrap();
        // Every ticket names its service in the clear.
        let in_base64 = BASE64.encode(b"krbtgt");
        for bytes in [&disk, &*wire.lock().unwrap()] {
            let text = String::from_utf8_lossy(bytes);
            assert!(bytes.len() > 500);
            for plain in ["krbtgt", "jdoe", "deposit", "\"ticket\"", &in_base64] {
                assert!(!text.contains(plain), "{plain}");
            }
        }
        assert_eq!(sh("cd /var/lib/nsscache-krb; stat -c %a . *").ok(), "700\n600\n");

        configure("");
        let (job, _) = sbatch("jdoe", "--hold", "klist -s");
        sh("kadmin.local ktadd nsscache/ctl.cluster.test").ok();
        realm.start_keeper();
        sh(&format!("scontrol release {job}")).ok();
        output_once_completed(&job);
        assert_one_line(&sh("nsscache-krb keeper").run().stderr, "another keeper uses");
    });
}

#[test]
#[ignore = "needs root"]
fn input_on_the_port_is_bounded_in_size_time_and_number() {
    on_node(|| {
        let _realm = Realm::start("");
        let refusals =
            |why: &str| audit("refusal").iter().filter(|line| line.contains(why)).count();
        for (bytes, why) in [
            (&b"GET / HTTP/1.0\r\n\r\n"[..], "not version 1"),
            (b"NKR1T\xff\xff\xff\xff", "over the limit of 128 KiB"),
            (b"NKR1T\0\0\0\x05\n\x1b[0m", "authenticating"),
            (b"NKR1T\0\0\0\0", "authenticating"),
        ] {
            let (before, mut stream) =
                (audit("refusal").len(), TcpStream::connect(KEEPER).unwrap());
            stream.write_all(bytes).unwrap();
            wait_until(why, || audit("refusal").len() > before);
            assert_one_line(
                &audit("refusal")[before..].join("\n").to_lowercase(),
                &why.to_lowercase(),
            );
        }

        // A caller who trickles bytes is cut off, and delays no other.
        let mut slow = TcpStream::connect(KEEPER).unwrap();
        slow.write_all(b"NKR1T\0\x01\xff\xff").unwrap();
        kinit("jdoe", LASTING);
        as_user("jdoe", "nsscache-krb deposit").ok();
        wait_until("it is cut off", || slow.write_all(b".").is_err());
        wait_until("that is told", || refusals("timed out") == 1);

        let crowd: Vec<_> = (0..70).map(|_| TcpStream::connect(KEEPER).unwrap()).collect();
        wait_until("the last are turned away", || refusals("too many connections") > 0);
        drop(crowd);
        as_user("jdoe", "nsscache-krb status").ok();
    });
}

#[test]
#[ignore = "needs root"]
fn a_machine_account_is_a_node_only_for_root_at_that_nodes_address() {
    on_node(|| {
        let (_realm, _slurm) = (Realm::start("require_ticket = true"), Slurm::start());
        // As in Active Directory, the keytab's `host/` name gets no ticket.
        sh("kadmin.local delprinc -force host/n1.cluster.test").ok();
        add_key("'N1$'", "/run/n1/keytab");
        kinit("jdoe", "-f -l 10h -r 1d");
        as_user("jdoe", "nsscache-krb deposit").ok();
        let (job, _) = sbatch("jdoe", "-w n1", STAY);
        wait_until_started(&job);
        let handed = audit("hand-out");
        assert!(handed.concat().contains("to N1$@TEST"), "{handed:?}");

        // A user of that node, who has made its account.
        sh("install -m 644 /run/n1/keytab /run/made.keytab").ok();
        let ran =
            as_user("ann", "kinit -f -k -t /run/made.keytab 'N1$'; nsscache-krb doctor").run();
        assert!(ran.stdout.contains("only from a port below 1024"), "{ran:?}");
        // Root on another machine.
        sh("cp /run/n1/keytab /run/n2/keytab; scontrol update nodename=n1 nodeaddr=127.0.0.2").ok();
        // That makes the keeper ask Slurm again.
        sh("nsscache-krb doctor").run();
        let heard = ask_on("n2", &job, 10_001);
        assert!(heard.contains("whose NodeAddr is 127.0.0.1"), "{heard}");
        assert_eq!(audit("hand-out"), handed);
    });
}
