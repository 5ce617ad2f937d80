//! `status` as a table, as JSON, and for the node exporter's textfile collector.

use anyhow::Result;
use nsscache_common::clock::now;
use nsscache_node::maps::index_state::IndexState;
use nsscache_node::status::{MapStatus, PolicyStatus, Status, rough_duration};
use serde_json::json;

pub fn json(Status { maps, policy, serial, problems, warnings }: &Status) -> Result<String> {
    let ok = problems.is_empty();
    let report = json!({"ok": ok, "serial": serial, "maps": maps, "policy": policy, "problems": problems, "warnings": warnings});
    Ok(serde_json::to_string_pretty(&report)? + "\n")
}

pub fn table(Status { maps, policy, .. }: &Status) -> String {
    let heading = line(["MAP", "ENTRIES", "BYTES", "AGE", "SYNCED", "INDEX", "FILE"]);
    [heading].into_iter().chain(maps.iter().map(row)).chain(policy.iter().map(describe)).collect()
}

fn line([map, entries, bytes, age, synced, index, file]: [&str; 7]) -> String {
    format!("{map:9}{entries:>9} {bytes:>11} {age:>8} {synced:>8}  {index:13} {file}\n")
}

fn row(map: &MapStatus) -> String {
    let [entries, bytes] =
        [map.entries, map.bytes].map(|it| it.map_or("-".into(), |it| it.to_string()));
    let [age, synced] =
        [map.age_seconds, map.sync_age_seconds].map(|it| it.map_or("-".into(), rough_duration));
    line([map.map, &entries, &bytes, &age, &synced, map.index.unwrap_or("-"), &map.file])
}

fn describe(PolicyStatus { name, items, labels, denied, .. }: &PolicyStatus) -> String {
    let labels =
        Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(" ");
    let items = if items.is_empty() { "no item".into() } else { items.join(", ") };
    let policy = (!name.is_empty()).then(|| format!("policy {name} for {labels}: {items}\n"));
    let denied = (!denied.is_empty()).then(|| format!("denied: {}\n", denied.join(", ")));
    policy.into_iter().chain(denied).collect()
}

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

pub fn metrics(status: &Status) -> String {
    let is_well = status.problems.is_empty();
    let mut text = gauge("ok", "Whether every map is usable and young enough.", is_well.into());
    text += &gauge("status_timestamp_seconds", "When this report was made.", now());
    text.extend(status.serial.map(|it| gauge("serial", "The feed's generation that is here.", it)));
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
    let (drifted, has_failed) = (policy.drift.len() as u64, policy.failure.is_some().into());
    text += &gauge("policy_drifted_files", "Files that are not as the policy has them.", drifted);
    text += &gauge("policy_failed", "Whether a later policy could not be applied.", has_failed);
    if let Some(age) = policy.max_age_seconds {
        text += &gauge("policy_max_age_seconds", "The age of the maps that ends logins.", age);
    }
    text + &gauge("denied_users", "Users whom `deny` has shut out.", policy.denied.len() as u64)
}

pub fn head(name: &str, help: &str) -> String {
    format!("# HELP nsscache_{name} {help}\n# TYPE nsscache_{name} gauge\n")
}

pub fn gauge(name: &str, help: &str, value: u64) -> String {
    format!("{}nsscache_{name} {value}\n", head(name, help))
}
