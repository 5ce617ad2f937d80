//! The settings, `doctor`, what is shipped, and the stored formats.

use rig::built;
use rig::{Site, node};

use super::*;

#[test]
fn the_plugin_links_no_kerberos() {
    let inspect = |line: &str| sh(line).env("plugin", built::program("libnsscache_spank.so")).ok();
    let needs = inspect("ldd $plugin; nm -D --undefined-only -j $plugin");
    assert!(needs.contains("spank_setenv") && !needs.contains("krb5") && !needs.contains("gss"));
}

#[test]
fn faulty_settings_are_refused_with_their_file_and_line() {
    let path = Site::empty();
    let path = path.folder.join("krb.toml");
    let stderr = |text: &[u8]| {
        fs::write(&path, text).unwrap();
        let mut status = sh("$program --config $path status");
        status.env("program", built::program("nsscache-krb")).env("path", &path);
        let ran = status.env("KRB5CCNAME", "FILE:/nowhere").run();
        assert_eq!(ran.code, Some(1));
        ran.stderr
    };
    for (text, cause) in [
        ("keeper = 'localhost:1'\n\nafs = 'yes'\n", "krb.toml:3: invalid type: string"),
        (&"#".repeat(70_000), "krb.toml: larger than the limit of 64 KiB"),
        ("keeper = 'localhost:1'\n", "you have no Kerberos ticket"),
    ] {
        assert_one_line(&stderr(text.as_bytes()), cause);
    }
}

#[test]
#[ignore = "needs root"]
fn doctor_names_the_step_that_fails_and_its_fix() {
    let clock_shifter = built::downloaded("libfaketime");
    on_node(|| {
        let (mut realm, _slurm) = (Realm::start(""), Slurm::start());
        sh("systemd-analyze verify --man=no /usr/local/lib/systemd/system/nsscache-krb-keeper.service").ok();
        kinit("jdoe", LASTING);
        let doctor = "nsscache-krb doctor";
        let well = on("n1", doctor).ok();
        for step in ["keytab", "KDC", "clock", "keeper", "node", "plugin"] {
            assert!(well.contains(&format!("ok    {step}")), "{well}");
        }
        assert!(sh(doctor).ok().contains("has nsscache/ctl.cluster.test@TEST"));
        assert!(as_user("jdoe", doctor).ok().ends_with("0 problems\n"));

        let fails = |mut doctor: std::process::Command, step: &str, fix: &str| {
            let ran = doctor.run();
            let from =
                ran.stdout.split_once(&format!("FAIL  {step}")).map(|it| it.1.lines().nth(1));
            assert!(
                ran.code == Some(1) && from.flatten().is_some_and(|it| it.contains(fix)),
                "{ran:?}"
            );
        };
        fails(as_user("ann", doctor), "ticket", "kinit -f");
        sh("dpkg-deb -x $deb /run/faketime").env("deb", &clock_shifter).ok();
        let shifted = "LD_PRELOAD=$(echo /run/faketime/usr/lib/*/faketime/libfaketimeMT.so.1) \
                       DONT_FAKE_MONOTONIC=1 FAKETIME=+10m nsscache-krb doctor";
        fails(on("n1", shifted), "clock", "NTP");
        sh("kadmin.local cpw -randkey host/n2.cluster.test").ok();
        fails(on("n2", doctor), "keytab", "new key");
        for (settings, step, fix) in [
            ("keytab = '/nowhere'", "keytab", "ktadd -k /nowhere host/NAME"),
            ("ticket_dir = '/nowhere'", "ticket_dir", "1777"),
            ("afs = true\naklog_dirs = []", "aklog", "aklog_dirs"),
            ("nonsense", "settings", "keeper ="),
        ] {
            configure(settings);
            fails(on("n1", doctor), step, fix);
        }
        configure("");
        for line in ["", "optional /nowhere.so", &format!("{PLUGIN} program=/nowhere")] {
            use_plugin(line);
            fails(on("n1", doctor), "plugin", "plugstack.conf");
        }
        realm.maps.chmod("passwd", 0o666);
        fails(on("n1", doctor), "keeper", "nsscachectl doctor");
        realm.keeper = None;
        fails(on("n1", doctor), "keeper", "systemctl enable");
        realm.kdc = None;
        fails(on("n1", doctor), "KDC", "start the KDC");
    });
}

/// The sample was sealed under the key that this password gives.
#[test]
#[ignore = "needs root"]
fn the_first_formats_of_a_stored_ticket_and_of_a_jobs_record_are_read() {
    on_node(|| {
        let mut realm = Realm::start("");
        let script =
            "printf '%s\n' 'addent -password -p nsscache/ctl.cluster.test -k 77 -e aes256-cts' \
                          sample 'wkt /etc/krb5.keytab' | ktutil
            cp $sample/10001.ticket /var/lib/nsscache-krb
            mkdir /run/nsscache-krb; cp $sample/job-7 /run/nsscache-krb/7
            touch /tmp/krb5cc_10001_7_0123456789abcdef; nsscache-krb hook end 7";
        sh(script).env("sample", format!("{}/tests/stored/krb-1", node::PROJECT)).ok();
        assert_eq!(sh("find /tmp /run/nsscache-krb -type f").ok(), "");
        realm.start_keeper();
        kinit("jdoe", LASTING);
        assert_one_line(
            &as_user("jdoe", "nsscache-krb status").ok(),
            "jdoe@TEST, valid until 2040-",
        );
    });
}
