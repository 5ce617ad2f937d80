//! The benchmark. `docs/reference/performance.md` has its method.
//!
//! The program starts itself again on a throwaway node. There it starts one worker for each
//! contestant and size, in a mount namespace with that contestant's `/etc`, and gives them turns.

#![allow(clippy::wildcard_enum_match_arm, reason = "it tells works apart, and no maps")]

mod chart;
mod contestant;
mod data;
mod feed;
mod glibc;
mod homes;
mod kerberos;
mod kubectl;
mod measure;
mod netgroups;
mod peers;
mod policy;
mod publishing;
mod report;
mod sampling;
mod scim;
mod syncing;
mod targets;
mod turns;
mod work;

use std::process::{ExitCode, Stdio};
use std::{env, fs};

use rig::{Run, built, cluster, node, sh};

use crate::report::Results;
use crate::turns::Plan;

const SHIPPED: [&str; 4] = ["libnss_cache.so", "nsscache-authkeys", "nsscachectl", "nsscache-kube"];

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        ["worker", contestant, users, is_overlay] => measure::serve(
            contestant::named(contestant),
            users.parse().unwrap(),
            is_overlay == "true",
        ),
        ["afresh", work, users] => measure::afresh(work::named(work), users.parse().unwrap()),
        ["usage", ref command @ ..] => sampling::print_usage(command),
        _ => {
            let Some(plan) = Plan::from_arguments(&arguments) else {
                eprintln!("usage: nsscache-bench [--quick] [--overlay] [--dist] [WORK]...");
                return ExitCode::from(2);
            };
            if node::is_inside() {
                node::set_up();
                for name in SHIPPED.iter().filter(|_| plan.is_dist) {
                    let [ours, usual] = [plan.programs().join(name), built::program(name)];
                    node::bind(ours.to_str().unwrap(), usual.to_str().unwrap());
                }
                turns::run(&plan);
            } else {
                let has_conda = sh("command -v micromamba").run().code == Some(0);
                if plan.has_kubernetes && has_conda {
                    cluster::programs();
                }
                if plan.has_kubectl && has_conda {
                    cluster::programs();
                    rig::oidc::packages();
                }
                run_on_node(&arguments, &plan);
            }
        }
    }
    ExitCode::SUCCESS
}

fn run_on_node(arguments: &[&str], plan: &Plan) {
    let output =
        node::this_program_on_new_node().args(arguments).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "the benchmark failed");
    let table = String::from_utf8(output.stdout).unwrap();
    let results = Results::parse(&table);
    let report = format!("{}\n{}", results.tables(), targets::table(&results, &plan.programs()));
    print!("{report}");

    let folder = built::target().join("bench");
    for (name, content) in
        [("results.tsv", table), ("report.md", report), ("chart.svg", chart::draw(&results))]
    {
        fs::write(folder.join(name), content).unwrap();
    }
    eprintln!("\nresults.tsv, report.md and chart.svg are in {}", folder.display());
}
