//! With autofs's own `automount -m` as the reader.

use super::*;

fn map(name: &str, entries: &[(&str, &str)]) -> String {
    let dn = format!("ou={name},ou=automount,{SUFFIX}");
    let entry = |(n, (key, text)): (usize, &(&str, &str))| {
        let (key, text) = (value("automountKey", key), value("automountInformation", text));
        format!(
            "dn: cn=e{n},{dn}\nobjectClass: automount\nobjectClass: extensibleObject\ncn: e{n}\n{key}{text}\n"
        )
    };
    format!("dn: {dn}\nobjectClass: automountMap\nou: {name}\n\n")
        + &entries.iter().enumerate().map(entry).collect::<String>()
}

fn nis_map(name: &str, entries: &[(&str, &str)]) -> String {
    let dn = format!("nisMapName={name},ou=automount,{SUFFIX}");
    let entry = |(key, text): &(&str, &str)| {
        format!(
            "dn: cn={key},{dn}\nobjectClass: nisObject\ncn: {key}\nnisMapName: {name}\nnisMapEntry: {text}\n\n"
        )
    };
    format!("dn: {dn}\nobjectClass: nisMap\nnisMapName: {name}\n\n")
        + &entries.iter().map(entry).collect::<String>()
}

pub fn homes() -> String {
    map(
        "auto.master",
        &[("/home", &format!("ldap:host:ou=auto.home,ou=automount,{SUFFIX} --timeout 60"))],
    ) + &map("auto.home", &[("ann", "-rw -fstype=nfs4 old:/h/ann"), ("/", "old:/h/&")])
}

/// Its lines, with single blanks.
fn as_autofs_reads_it() -> String {
    let script = "cp -r /tmp/unpacked/usr/lib /tmp/unpacked/usr/sbin /usr; echo automount: files >>/etc/nsswitch.conf
        printf '[autofs]\\nmaster_map_name = /etc/nsscache/auto.master.cache\\n' >/etc/autofs.conf; automount -m 2>&1 | tr -s ' \\t\\n'";
    let read = sh(script).ok();
    assert!(!read.contains("failed to read map"), "{read}");
    read
}

#[track_caller]
fn assert_autofs_has(lines: &[&str]) {
    let read = as_autofs_reads_it();
    lines
        .iter()
        .for_each(|line| assert!(read.contains(&format!("{line}\n")), "no {line:?} in {read}"));
}

#[test]
#[ignore = "needs root"]
fn both_schemas_keep_every_option() {
    download();
    on_node(|| {
        let master = nis_map(
            "auto.master",
            &[
                ("/usr/local", "auto.local -nosuid,ro"),
                ("/-", "ldap:auto.direct"),
                ("/net", "-hosts"),
            ],
        );
        let others = nis_map("auto.local", &[("bin", "-ro /a one:/a /b two:/b")])
            + &map("auto.direct", &[("/data/my set", "one:/d")]);
        let _slapd = serve_maps("automount", &(master + &others));
        assert_eq!(sync(), "");
        assert_autofs_has(&[
            "map: /etc/nsscache/auto.usr_local.cache",
            "arguments: -nosuid ro",
            "bin | -ro /a one:/a /b two:/b",
            "map: /etc/nsscache/auto.-.cache",
            "/data/my set | one:/d",
            "Mount point: /net",
        ]);
    });
}

#[test]
#[ignore = "needs root"]
fn nsscaches_settings_rewrite_locations_and_leave_a_local_master_alone() {
    download();
    on_node(|| {
        let slapd = serve_maps("automount", &homes());
        sh("printf '\\n[suffix]\\nprefix = ^old:\\nsuffix = new:\\n' >>/etc/nsscache.conf").ok();
        sync();
        assert_autofs_has(&[
            "Mount point: /home",
            "ann | -rw -fstype=nfs4 new:/h/ann",
            "* | new:/h/&",
        ]);

        fs::write("/etc/nsscache/auto.master.cache", "/other /etc/auto.other\n").unwrap();
        change_config("files_local_automount_master = yes");
        sync();
        assert_eq!(sh("cat /etc/nsscache/auto.*").ok(), "/other /etc/auto.other\n");

        // With no master map the old one stays, and holds up no leaver.
        let before = text("automount");
        ["cn=e0,ou=auto.master,ou=automount", "ou=auto.master,ou=automount", "uid=bob,ou=users"]
            .iter()
            .for_each(|it| remove(&slapd, it));
        let ran = ctl(&["sync"]).run();
        assert!(ran.code == Some(1) && ran.stderr.contains("no map called auto.master"), "{ran:?}");
        assert!(text("automount") == before && !text("passwd").contains("bob"));
    });
}

#[test]
#[ignore = "needs root"]
fn no_name_leads_out_of_the_folder_and_no_value_adds_a_line_or_a_program() {
    download();
    on_node(|| {
        let points = ["/../../tmp/out", "../out", "/master", "/a/b", "/a_b", "/a\n/x"]
            .map(|it| (it, "auto.x"));
        let programs =
            [("/p", "program:/tmp/run"), ("/q", "/tmp/run"), ("/r", "auto.x\n/s /tmp/run")];
        let entries = [
            ("good", "one:/a"),
            ("+auto.evil", "x"),
            ("cut", "one:/b \\"),
            ("two", "one:/c\nthree one:/d"),
        ];
        let _slapd = serve_maps(
            "automount",
            &(map("auto.master", &[&points[..], &programs].concat()) + &map("auto.x", &entries)),
        );
        assert!(sync().contains("the source has no such map"));
        let names = "auto..._.._tmp_out.cache auto.a_b.cache auto.a_b_2.cache auto.master.cache auto.master_2.cache\n";
        assert_eq!(sh("cd /etc/nsscache; echo auto.*").env("LC_ALL", "C").ok(), names);
        assert_eq!(
            sh("cd /etc/nsscache; cat auto.a_b.cache; wc -l <auto.master.cache").ok(),
            "good one:/a\n4\n"
        );
        assert!(!as_autofs_reads_it().contains("/tmp/run"));
    });
}

#[test]
#[ignore = "needs root"]
fn a_map_below_an_entry_gets_a_file_and_is_never_a_program() {
    download();
    on_node(|| {
        let by_dn = format!("-fstype=autofs ldap:ou=auto.two,ou=automount,{SUFFIX}");
        let share = [
            ("one", "-fstype=autofs ldap:auto.one"),
            ("two", &*by_dn),
            ("own", "-fstype=autofs auto.own"),
            ("run", "/a one:/a /b -ro,fstype=autofs program:/tmp/run"),
        ];
        let maps = map("auto.master", &[("/share", "auto.share")])
            + &map("auto.share", &share)
            + &map("auto.one", &[("data", "one:/data"), ("again", "-fstype=autofs auto.one")])
            + &map("auto.two", &[("data", "two:/data")]);
        let _slapd = serve_maps("automount", &maps);
        assert!(sync().contains("the source has no such map"));
        assert_autofs_has(&[
            "one | -fstype=autofs file:/etc/nsscache/auto.sub_one.cache",
            "own | -fstype=autofs file:/etc/auto.own",
        ]);
        assert_eq!(
            sh("cd /etc/nsscache; cat auto.sub_*; ! grep /tmp/run auto.*").ok(),
            "again -fstype=autofs file:/etc/nsscache/auto.sub_one.cache\ndata one:/data\ndata two:/data\n"
        );
    });
}

#[test]
#[ignore = "needs root"]
fn the_master_map_is_the_one_that_is_named_or_usual_or_the_only_one() {
    download();
    on_node(|| {
        let masters = [
            ("auto.master", "/linux"),
            ("auto_master", "/solaris"),
            ("cluster.master", "/cluster"),
        ];
        let maps = String::from_iter(masters.map(|(name, point)| map(name, &[(point, "auto.x")])));
        let slapd = serve_maps("automount", &(maps + &map("auto.x", &[("a", "one:/a")])));
        let point = || {
            sh("nsscachectl sync --force-write >/dev/null; cut -d' ' -f1 /etc/nsscache/auto.master.cache").ok()
        };
        for (name, expected) in masters {
            assert_eq!(point().trim(), expected);
            if name != "cluster.master" {
                [format!("cn=e0,ou={name},ou=automount"), format!("ou={name},ou=automount")]
                    .iter()
                    .for_each(|it| remove(&slapd, it));
            }
        }
        assert!(sync().contains("taken for the master map"));
        change_config("automount_master_name = cluster.master");
        assert_eq!(sync(), "");
    });
}
