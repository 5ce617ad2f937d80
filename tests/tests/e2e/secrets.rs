//! Shadow and gshadow stay with those who may read them.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rig::node::{self, on_node};
use rig::{Method, Repl, Run, Site};

/// Entries that no test asks for hold this.
const UNASKED: &str = "hash-of-someone-else";

fn fill(site: &Site) {
    let others =
        |rest: &str| (0..3_000).map(|n| format!("u{n}:{UNASKED}:{rest}\n")).collect::<String>();
    site.write("shadow", format!("ann:mine:1:2:3\nbob:his:1:2:3\n{}", others("1:2:3")));
    site.write("gshadow", format!("ann:mine::\nbob:his::\n{}", others(":")));
    site.chmod("shadow", 0o600);
    site.chmod("gshadow", 0o600);
}

fn holds_other_hashes(repl: &Repl) -> bool {
    let memory = File::open(repl.proc_path("mem")).unwrap();
    repl.mappings().lines().any(|mapping| {
        let (start, end) = mapping.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut bytes, start).is_ok()
            && bytes.windows(UNASKED.len()).any(|window| window == UNASKED.as_bytes())
    })
}

#[test]
#[ignore = "needs root"]
fn nothing_is_learnt_or_kept_after_dropping_root() {
    on_node(|| {
        node::install();
        let site = Site::on_node("/etc");
        fill(&site);
        for (database, method) in [Method::Scan, Method::Index]
            .into_iter()
            .flat_map(|method| [("shadow", method), ("gshadow", method)])
        {
            let mut repl = site.repl_by(method);
            for _ in 0..100 {
                assert!(repl.ask(format!("{database} name ann")).starts_with("ann|mine|"));
            }
            assert!(!holds_other_hashes(&repl), "{database}, by {method:?}");

            assert!(repl.ask(format!("{database} next")).starts_with("ann|mine|"));
            assert!(holds_other_hashes(&repl), "an open enumeration shows that the search works");
            repl.ask("become 4000");
            for request in ["next", "name ann", "next"] {
                assert_eq!(
                    repl.ask(format!("{database} {request}")),
                    "none",
                    "{request}, by {method:?}"
                );
            }
            assert!(!holds_other_hashes(&repl), "{database}, by {method:?}");
            assert_eq!(repl.ask(format!("{database} all")), "");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_readable_index_does_not_stand_in_for_a_forbidden_text() {
    on_node(|| {
        node::install();
        let site = Site::on_node("/etc");
        fill(&site);
        site.index();
        rig::sh("chmod 444 /etc/shadow.cache.idx /etc/gshadow.cache.idx").ok();
        let mut repl = site.repl();
        repl.ask("become 4000");
        for question in ["shadow name ann", "shadow next", "gshadow name ann", "gshadow next"] {
            assert_eq!(repl.ask(question), "none", "{question}");
        }
    });
}
