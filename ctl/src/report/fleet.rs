//! `fleet` as a table, as JSON, and for the node exporter's textfile collector.

use anyhow::Result;
use nsscache_common::clock::now;
use nsscache_common::{Escaped, count};
use nsscache_delivery::feed::{NodeState, Problem};
use nsscache_node::status::rough_duration;
use serde_json::json;

use super::status::{gauge, head};

/// A fleet that is all behind must not flood Prometheus.
const MAX_SERIES: usize = 100;

pub fn json(serial: u64, nodes: &[NodeState<'_>], ok: bool) -> Result<String> {
    Ok(serde_json::to_string(&json!({"ok": ok, "serial": serial, "nodes": nodes}))? + "\n")
}

pub fn table(serial: u64, nodes: &[NodeState<'_>]) -> String {
    let row = |NodeState { name, problems, report }: &NodeState<'_>| {
        let problems = Vec::from_iter(problems.iter().map(|it| it.name())).join(", ");
        let last = report.map_or("it has never reported".into(), |it| {
            let age = rough_duration(now().saturating_sub(it.seen_at));
            format!("serial {}, version {}, from {}, {age} ago", it.serial, it.version, it.address)
        });
        format!("{}: {problems}: {last}\n", Escaped(name.as_bytes()))
    };
    let rows = Vec::from_iter(nodes.iter().filter(|it| !it.problems.is_empty()).map(row));
    let well = nodes.len() - rows.len();
    format!(
        "{}serial {serial}: all is well on {well} of {}\n",
        rows.concat(),
        count(nodes.len(), "node")
    )
}

pub fn metrics(serial: u64, nodes: &[NodeState<'_>]) -> String {
    let with = |problem| nodes.iter().filter(move |it| it.problems.contains(&problem));
    let mut text = gauge("fleet_serial", "The feed's present serial.", serial);
    text += &gauge("fleet_timestamp_seconds", "When this report was made.", now());
    text += &gauge("fleet_nodes", "Nodes that have reported or are expected.", nodes.len() as u64);
    text += &head("fleet_problems", "Nodes that have this problem.");
    for problem in Problem::ALL {
        text += &format!(
            "nsscache_fleet_problems{{problem=\"{}\"}} {}\n",
            problem.name(),
            with(problem).count()
        );
    }
    text += &head("fleet_node_problem", "The first nodes that have each problem.");
    for problem in Problem::ALL {
        for node in with(problem).take(MAX_SERIES) {
            let (name, problem) = (node.name.replace(['"', '\\'], "_"), problem.name());
            text += &format!(
                "nsscache_fleet_node_problem{{node=\"{name}\",problem=\"{problem}\"}} 1\n"
            );
        }
    }
    text
}
