//! The benchmark. `docs/reference/performance.md` has its method.
//!
//! The program starts itself again on a throwaway node. There it starts one worker for each
//! contestant and size, in a mount namespace with that contestant's `/etc`, and interleaves them.
//! The feed, Kubernetes and Kerberos each take over a node, so the last release gets a second one.

#![allow(clippy::wildcard_enum_match_arm, reason = "it tells works apart, and no maps")]

mod against_sssd;
mod chart;
mod cloud;
mod contestant;
mod data;
mod feed;
mod fleet;
mod glibc;
mod homes;
mod kerberos;
mod kubectl;
mod leavers;
mod measure;
mod netgroups;
mod peers;
mod plan;
mod policy;
mod publishing;
mod report;
mod sampling;
mod scim;
mod syncing;
mod targets;
mod work;

use std::process::{ExitCode, Stdio};
use std::{env, fs};

use rig::{Run, built, cluster, node, released, sh};

use crate::plan::Plan;
use crate::report::Results;

const SHIPPED: [&str; 4] = ["libnss_cache.so", "nsscache-authkeys", "nsscachectl", "nsscache-kube"];
const OF_KERBEROS: [&str; 2] = ["nsscache-krb", "libnsscache_spank.so"];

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
        ["--leavers"] => {
            node::set_up();
            leavers::run();
        }
        ["--cloud"] => {
            node::set_up();
            cloud::run();
        }
        ["--domain"] => {
            node::set_up();
            against_sssd::run();
        }
        ["usage", ref command @ ..] => sampling::print_usage(command),
        _ => {
            let Some(plan) = Plan::from_arguments(&arguments) else {
                eprintln!(
                    "usage: nsscache-bench [--quick] [--overlay] [--dist] [--alone] [WORK|USERS]..."
                );
                return ExitCode::from(2);
            };
            if node::is_inside() {
                node::set_up();
                use_programs_of(&plan);
                plan::run(&plan);
            } else {
                let has_conda = sh("command -v micromamba").run().code == Some(0);
                if plan.has_kubernetes && has_conda {
                    cluster::programs();
                }
                if plan.has_kubectl && has_conda {
                    cluster::programs();
                    rig::oidc::packages();
                }
                released::shipped_programs();
                report(&measure_all(&arguments, &plan), &plan);
            }
        }
    }
    ExitCode::SUCCESS
}

/// Puts the programs that are to be measured in the place of those that `make install` installs.
fn use_programs_of(plan: &Plan) {
    let portable = SHIPPED.iter().filter(|_| plan.is_dist || plan.is_released);
    for name in portable.chain(OF_KERBEROS.iter().filter(|_| plan.is_released)) {
        let [measured, usual] = [plan.programs().join(name), built::program(name)];
        node::bind(measured.to_str().unwrap(), usual.to_str().unwrap());
    }
}

fn measure_all(arguments: &[&str], plan: &Plan) -> Results {
    let mut results = run_on_node(arguments);
    if plan.has_leavers {
        results.add(run_on_node(&["--leavers"]));
    }
    if plan.has_cloud {
        rig::oidc::packages();
        results.add(run_on_node(&["--cloud"]));
    }
    if plan.has_domain {
        rig::domain::packages();
        results.add(run_on_node(&["--domain"]));
    }
    if plan.needs_a_node_for_the_release() {
        eprintln!("measuring the last release");
        results.add_as_released(run_on_node(&[arguments, &["--released"]].concat()));
    }
    results
}

fn run_on_node(arguments: &[&str]) -> Results {
    let output =
        node::this_program_on_new_node().args(arguments).stderr(Stdio::inherit()).output().unwrap();
    let rows = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "the benchmark failed, after these rows:\n{rows}");
    Results::parse(&rows)
}

fn report(results: &Results, plan: &Plan) {
    let programs = plan.programs();
    let targets = targets::table(results, &programs);
    let report =
        [results.tables(), targets, targets::against_release(results, &programs)].join("\n");
    print!("{report}");

    let folder = built::target().join("bench");
    for (name, content) in [
        ("results.tsv", results.to_string()),
        ("report.md", report),
        ("chart.svg", chart::draw(results)),
    ] {
        fs::write(folder.join(name), content).unwrap();
    }
    eprintln!("\nresults.tsv, report.md and chart.svg are in {}", folder.display());
}
