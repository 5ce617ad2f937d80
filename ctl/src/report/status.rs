//! `status` as a table, and as JSON.

use anyhow::Result;
use nsscache_node::status::{MapStatus, PolicyStatus, Status, rough_duration};
use serde_json::json;

pub fn json(Status { maps, policy, problems, warnings }: &Status) -> Result<String> {
    let ok = problems.is_empty();
    let report = json!({"ok": ok, "maps": maps, "policy": policy, "problems": problems, "warnings": warnings});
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
