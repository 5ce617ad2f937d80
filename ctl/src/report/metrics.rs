//! `status` in the format of the node exporter's textfile collector.

use nsscache_node::maps::index_state::IndexState;
use nsscache_node::status::{MapStatus, Status};

type Figure = fn(&MapStatus) -> Option<u64>;

const GAUGES: [(&str, &str, Figure); 8] = [
    ("entries", "Names in the map; in sshkey, users who have keys.", |it| it.entries),
    ("size_bytes", "Size of the map's text.", |it| it.bytes),
    ("modified_timestamp_seconds", "When the map last changed.", |it| it.modified),
    ("age_seconds", "Time since the map last changed.", |it| it.age_seconds),
    ("last_success_timestamp_seconds", "When the map was last synced.", |it| it.last_success),
    ("sync_age_seconds", "Time since the map was last synced.", |it| it.sync_age_seconds),
    ("skipped_entries", "Entries of the directory that the last good sync skipped.", |it| {
        it.skipped
    }),
    ("index_current", "Whether the map has a current index.", |it| {
        it.index.map(|state| (state == IndexState::Current.name()).into())
    }),
];

/// `now` is in seconds since 1970.
pub fn render(status: &Status, now: u64) -> String {
    let head = |name: &str, help: &str| {
        format!("# HELP nsscache_{name} {help}\n# TYPE nsscache_{name} gauge\n")
    };
    let mut text = head("ok", "Whether every map is usable and young enough.");
    text += &format!("nsscache_ok {}\n", u8::from(status.problems.is_empty()));
    text += &head("status_timestamp_seconds", "When this report was made.");
    text += &format!("nsscache_status_timestamp_seconds {now}\n");
    for (name, help, figure) in GAUGES {
        text += &head(&format!("map_{name}"), help);
        for (map, figure) in status.maps.iter().filter_map(|it| Some((it.map, figure(it)?))) {
            text += &format!("nsscache_map_{name}{{map=\"{map}\"}} {figure}\n");
        }
    }
    let Some(policy) = &status.policy else { return text };
    let name: String = policy.name.chars().filter(char::is_ascii_hexdigit).collect();
    text += &head("policy_info", "The policy that is in force, by its checksum.");
    text += &format!("nsscache_policy_info{{policy=\"{name}\"}} 1\n");
    for (name, help, figure) in [
        (
            "policy_drifted_files",
            "Files that are not as the policy has them.",
            Some(policy.drift.len() as u64),
        ),
        (
            "policy_failed",
            "Whether a later policy could not be applied.",
            Some(policy.failure.is_some().into()),
        ),
        ("policy_max_age_seconds", "The age of the maps that ends logins.", policy.max_age_seconds),
        ("denied_users", "Users whom `deny` has shut out.", Some(policy.denied.len() as u64)),
    ] {
        text.extend(figure.map(|figure| format!("{}nsscache_{name} {figure}\n", head(name, help))));
    }
    text
}
