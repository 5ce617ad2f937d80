//! `nsscachectl status`.

use rig::node::on_node;
use rig::{Run, Site, built, sh};
use serde_json::json;

use crate::machine;

fn site() -> Site {
    Site::with(&[
        ("passwd", "ann:x:1:1:::\n# comment\nbad\nbob:x:2:1:::\n"),
        ("shadow", "ann:*:::::::\n"),
    ])
}

#[test]
fn tells_entries_size_age_and_index_in_each_format() {
    let site = site();
    sh("touch -d @1000000000 passwd.cache").current_dir(&site.folder).ok();
    site.index();
    site.write("shadow", "");

    let report = machine::json(site.ctl().args(["status", "--json"]));
    let fields = |map: usize, names: [&str; 4]| json!(names.map(|name| &report["maps"][map][name]));
    assert_eq!(
        fields(0, ["entries", "bytes", "modified", "index"]),
        json!([2, 40, 1_000_000_000, "current"])
    );
    assert_eq!(fields(1, ["map", "entries", "bytes", "index"]), json!(["shadow", 0, 0, "stale"]));
    let age = report["maps"][0]["age_seconds"].as_u64().unwrap();
    assert!(age > 700_000_000);

    let table = site.ctl().arg("status").ok();
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!([row[0], row[1], row[2], row[5]], ["passwd", "2", "40", "current"]);
    assert!(row[3].ends_with('d'));

    let metrics = site.ctl().args(["status", "--prometheus"]).ok();
    for line in [
        "nsscache_ok 1",
        "# TYPE nsscache_map_entries gauge",
        "nsscache_map_entries{map=\"passwd\"} 2",
        "nsscache_map_size_bytes{map=\"passwd\"} 40",
        "nsscache_map_modified_timestamp_seconds{map=\"passwd\"} 1000000000",
        "nsscache_map_index_current{map=\"passwd\"} 1",
        "nsscache_map_index_current{map=\"shadow\"} 0",
    ] {
        assert!(metrics.lines().any(|printed| printed == line), "no {line} in {metrics}");
    }
}

#[test]
fn as_a_probe_it_fails_for_old_unusable_or_no_maps() {
    let site = site();
    let probe = |arguments: &[&str]| site.ctl().arg("status").args(arguments).run();
    sh("touch -d '3 hours ago' passwd.cache").current_dir(&site.folder).ok();
    for (limit, status) in
        [("4h", 0), ("1d", 0), ("14400", 0), ("2h 30m", 1), ("90s", 1), ("soon", 2)]
    {
        assert_eq!(probe(&["--max-age", limit]).code, Some(status), "{limit}");
    }
    assert!(probe(&["--max-age", "1h"]).stderr.contains("passwd.cache: too old: changed 3h ago"));
    site.chmod("passwd", 0o666);
    let untrusted = probe(&["--prometheus"]);
    assert!(
        untrusted.code == Some(1) && untrusted.stdout.contains("\nnsscache_ok 0\n"),
        "{untrusted:?}"
    );
    std::fs::remove_file(site.text("passwd")).unwrap();
    assert!(probe(&[]).stderr.contains("no passwd.cache in") && probe(&[]).code == Some(1));
    assert_eq!(machine::json(Site::empty().ctl().args(["status", "--json"]))["ok"], false);
}

#[test]
#[ignore = "needs root"]
fn a_probe_need_not_be_able_to_read_shadow() {
    on_node(|| {
        let site = site();
        site.chmod("shadow", 0o600);
        let mut probe = site.command("setpriv");
        probe
            .args(["--reuid", "4000"])
            .arg(built::program("nsscachectl"))
            .args(["status", "--json"]);
        let report = machine::json(&mut probe);
        assert!(
            report["ok"] == true
                && report["maps"][1]["entries"].is_null()
                && report["maps"][1]["bytes"] == 13
        );
        site.chmod("passwd", 0o600);
        assert_eq!(machine::json(&mut probe)["ok"], false);
    });
}
