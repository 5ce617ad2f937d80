//! The ledger in Secrets, for a job that has no disk.

use rig::slapd::{Slapd, TREE};

use super::*;
use crate::sync::{configure, delete, lab, many_users, replacing, user};

fn serve(entries: &str) -> Slapd {
    let slapd = Slapd::start(&[TREE, entries, &lab(&["u0", "u1"])].concat(), "sizelimit unlimited");
    configure(&Slapd::config(&slapd.uri), "");
    slapd
}

/// Gives its warnings.
fn job(cluster: &Cluster) -> String {
    let flags = cluster.flags(ADMIN_TOKEN_FILE);
    sh(&format!("rm -rf /etc/nsscache; nsscachectl sync --publish p {flags} 2>&1 >/dev/null")).ok()
}

fn holder_of_20001() -> String {
    sh("id -nu 20001 || true").ok()
}

#[test]
#[ignore = "needs root"]
fn the_stored_state_secrets_keep_a_leaver_out_and_a_holder_in() {
    on_cluster!(|cluster| {
        // By name alone, aaa would win u1's uid.
        let slapd = serve(&(many_users(3) + &user("uid=aaa", "aaa", 20_001, "")));
        delete(&slapd, 0..1);
        for sample in ["state-1", "ledger-1/secret"] {
            let folder = format!("{}/tests/stored/{sample}", node::PROJECT);
            // Each key has its own manager, as the sync has written it.
            let script = "kubectl delete secrets --all; for key in *; do
                kubectl create secret generic p-state --from-file $key --dry-run=client -o yaml |
                    kubectl apply --server-side --field-manager nsscachectl-$key -f -
            done";
            sh(script).current_dir(folder).ok();
            for _ in ["from the sample", "from its successor"] {
                job(&cluster);
                assert_eq!(in_pods(&cluster)["group.cache"], b"lab:*:10000:u1\n", "{sample}");
                assert_eq!(holder_of_20001(), "u1\n");
                assert_eq!(Vec::from_iter(cluster.secrets()["p-state"].keys()), ["ledger"]);
                if !fs::exists(format!("{}/tests/stored/ledger-1/secret", node::PROJECT)).unwrap() {
                }
            }
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_faulty_holder_keeps_her_uid_from_job_to_job_in_a_ledger_of_several_secrets() {
    on_cluster!(|cluster| {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut filler = |n: u32| {
            let cn: String = (0..200).map(|_| rng.alphanumeric()).collect();
            user(&format!("cn={cn}"), &format!("f{n}"), 30_000 + n, "gecos: G\n")
        };
        let slapd = serve(&(many_users(2) + &(0..7_000).map(&mut filler).collect::<String>()));
        job(&cluster);
        assert!(cluster.secrets().contains_key("p-state-1"));
        slapd.modify(&user("uid=aaa", "aaa", 20_001, ""));
        for (shell, holder) in [("a:b", ""), ("a:b", ""), ("/bin/sh", "u1\n")] {
            slapd.modify(&replacing("uid=u1", "loginShell", shell));
            job(&cluster);
            assert_eq!(holder_of_20001(), holder);
        }

        sh("kubectl delete secret p-state-1").ok();
        assert!(job(&cluster).contains("the maps stand in for it") && holder_of_20001() == "u1\n");
        sh("kubectl patch secret p-state -p 'stringData: {ledger: junk}'").ok();
        let script = format!("nsscachectl sync --publish p {}", cluster.flags(ADMIN_TOKEN_FILE));
        assert_refused(&mut sh(&script), &["the ledger in the Secret p-state cannot be used"]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_first_run_that_cannot_read_the_secrets_writes_no_ledger() {
    on_cluster!(|cluster| {
        let slapd = serve(&many_users(2));
        job(&cluster);
        slapd.modify(&user("uid=aaa", "aaa", 20_001, ""));
        sh("kubectl delete secret p-state; rm -r /etc/nsscache").ok();
        let sync = |token| sh(&format!("nsscachectl sync --publish p {}", cluster.flags(token)));
        assert_refused(&mut sync("/run/none"), &["not published"]);
        sync(ADMIN_TOKEN_FILE).ok();
        assert_eq!(holder_of_20001(), "u1\n");
    });
}
