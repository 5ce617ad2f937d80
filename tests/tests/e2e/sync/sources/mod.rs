//! The sources that hand over whole files. Here a real nginx serves them.

mod stores;

use rig::nginx::{self, Nginx};
use rig::node::{self, on_node};
use rig::ssh::KeyPair;

use super::*;

const ANN: &str = "ann:x:20001:10000:Ann:/home/ann:/bin/zsh\n";

/// `settings` has `MAP` where each of `maps` gets a line.
fn configure_source(source: &str, maps: &str, settings: &str) {
    let lines = settings.lines().flat_map(|line| {
        maps.split(", ")
            .take(if line.contains("MAP") { 9 } else { 1 })
            .map(|map| line.replace("MAP", map) + "\n")
    });
    let start = format!(
        "[DEFAULT]\nsource = {source}\nmaps = {maps}\nfiles_dir = /etc/nsscache\ntimestamp_dir = /var/lib/nsscache\n{source}_retry_delay = 0\n"
    );
    configure(&(start + &lines.collect::<String>()), "");
}

fn serve_files(maps: &str) -> Nginx {
    node::install();
    node::tmpfs("/srv", "mode=755");
    fs::create_dir("/srv/feed").unwrap();
    let urls = format!(
        "http_MAP_url = {0}/MAP\nhttp_automount_base_url = {0}/\nhttp_tls_cacertfile = {1}",
        nginx::HTTPS,
        nginx::CA_FILE
    );
    configure_source("http", maps, &urls);
    sh("sed -i /http_automount_url/d /etc/nsscache.conf").ok();
    put("passwd", ANN);
    put("group", "lab:*:10000:ann\n");
    Nginx::start_for_any_file()
}

/// With a time of its own in the past, as after a pause.
fn put(name: &str, content: impl AsRef<[u8]>) {
    fs::write(format!("/srv/feed/{name}"), content).unwrap();
    sh(&format!(
        "echo >>/tmp/puts; touch -d @$((1000000000 + $(wc -l </tmp/puts))) /srv/feed/{name}"
    ))
    .ok();
}

#[test]
#[ignore = "needs root"]
fn http_gives_every_map_plain_or_in_bzip2_and_only_once() {
    on_node(|| {
        let (nginx, key) = (
            serve_files("passwd, group, shadow, sshkey, netgroup, automount"),
            KeyPair::new("k").line(),
        );
        put("shadow", "ann:$6$hash:19000:0:90:7:::\n");
        put("sshkey", format!("ann:['{key}']\n"));
        put("netgroup", "ops (-,ann,) \\\n inner\n");
        put("auto.master", "/home /etc/auto.home -nosuid\n");
        put("auto.home", "# homes\n* -rw one:/h/&\n");
        sh("cd /srv/feed; bzip2 passwd; mv passwd.bz2 passwd").ok();
        assert_eq!(sync(), "");
        let all = || {
            sh("cd /etc/nsscache; cat passwd.cache group.cache shadow.cache netgroup.cache auto.*; nsscache-authkeys ann").ok()
        };
        let expected = format!(
            "{ANN}lab:*:10000:ann\nann:$6$hash:19000:0:90:7:::\nops (-,ann,) inner\n* -rw one:/h/&\n/home /etc/nsscache/auto.home.cache -nosuid\n{key}\n"
        );
        assert_eq!(all(), expected);
        assert_eq!(sh("stat -c %a /var/lib/nsscache/.nsscache-fetched-* | uniq").ok(), "600\n");

        let downloads = || {
            Vec::from_iter(
                nginx.served().into_iter().filter(|it| it.status != 304).map(|it| it.path),
            )
        };
        assert_eq!(downloads().len(), 7);
        fs::remove_file("/etc/nsscache/passwd.cache").unwrap();
        sync();
        assert_eq!((downloads(), all()), (vec![], expected));
        put("group", "lab:*:10000:\n");
        sync();
        assert_eq!((downloads(), &*text("group")), (vec!["/feed/group".into()], "lab:*:10000:\n"));
        ctl(&["sync", "--full"]).ok();
        assert_eq!(downloads().len(), 7);
    });
}

#[test]
#[ignore = "needs root"]
fn what_a_file_gives_is_checked_like_any_directory() {
    on_node(|| {
        let _nginx = serve_files("passwd, group");
        sync();
        put(
            "passwd",
            format!(
                "\u{feff}ann:x:20002:10000::/:/bin/sh\r\ntoor:x:0:0::/:/bin/sh\r\nopen::20003:10000::/:/bin/sh\r\nbad:x:y:1:::\r\n{ANN}"
            ),
        );
        let warnings = sync();
        assert!(
            ["duplicate name", "below min_id", "/feed/passwd:4: skipped"]
                .iter()
                .all(|it| warnings.contains(it)),
            "{warnings}"
        );
        assert_eq!(text("passwd"), format!("{ANN}open:*:20003:10000::/:/bin/sh\n"));

        let maps = || sh("cat /etc/nsscache/*.cache").ok();
        let before = maps();
        for (script, cause) in [
            ("echo '<html>Sign in</html>' >passwd", "passwd would be empty"),
            ("printf \"$ann\" | bzip2 | head -c 50 >passwd", "damaged or cut short"),
            ("rm passwd", "HTTP 404"),
        ] {
            let ran =
                sh(&format!("cd /srv/feed; {script}; nsscachectl sync")).env("ann", ANN).run();
            assert!(ran.code == Some(1) && ran.stderr.contains(cause), "no {cause} in {ran:?}");
            assert_eq!(maps(), before);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn each_map_can_have_a_source_of_its_own() {
    on_node(|| {
        let (_nginx, key) = (serve_files("passwd"), KeyPair::new("k").line());
        let slapd = serve(
            &(user("uid=ann", "ann", 20_001, "")
                + &user("uid=bob", "bob", 20_002, "description: off\n")),
        );
        put("sshkey", format!("ann:{key}\nbob:{key}\nroot:{key}\n"));
        let sections = ["group", "sshkey"]
            .map(|map| format!("[{map}]\nsource = http\nhttp_{map}_url = {}/{map}\n", nginx::HTTP));
        let config = Slapd::config(&slapd.uri);
        configure(
            &(sections.concat() + &config[config.find("[DEFAULT]").unwrap()..]),
            "ldap_disabled_filter = (description=off)",
        );
        sync();
        assert_eq!(
            sh("getent group lab; for user in ann bob root; do nsscache-authkeys $user; done").ok(),
            format!("lab:*:10000:ann\n{key}\n")
        );
    });
}

#[test]
#[ignore = "needs root"]
fn the_first_format_of_a_kept_download_is_read() {
    on_node(|| {
        let nginx = serve_files("passwd");
        sh(&format!(
            "cp -r --no-preserve=mode {}/tests/stored/fetched-1 /var/lib/nsscache",
            node::PROJECT
        ))
        .ok();
        sync();
        assert_eq!((nginx.served()[0].status, &*text("passwd")), (304, ANN));
    });
}
