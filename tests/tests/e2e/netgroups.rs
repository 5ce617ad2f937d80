//! The module's netgroups, with glibc's `files` as the referee.

use std::fs;

use rig::node::{self, on_node};
use rig::{METHODS, Repl, Run, Site, sh};

use crate::machine::{ctl, login_settings, reset_login_settings};

const ODD: &str = "# all (,,)\nempty\nall (,,)\nops ( Node1 , ann , Lab ) (-,bob,) inner\tmissing\n\
    inner (node2,cy,)(node3,-,) ops\nops (second,line,)\nlong (a,ann,) \\\n  (b,bob,)\ncut (a,ann,) (b,bob\n\
    op (x,y,z)\ncrlf (a,ann,) inner\r\nlast (a,cy,)\n";

fn generated() -> String {
    let mut rng = fastrand::Rng::with_seed(16);
    let pieces = [
        "(node1,ann,)",
        "(,bob,lab)",
        "(-,cy,)",
        "( node2 ,, )",
        "g1",
        "g2",
        "g7",
        "ops",
        "(NODE1,-,-)",
    ];
    let line = |n| {
        format!(
            "g{n} {}\n",
            Vec::from_iter((0..rng.usize(..5)).map(|_| pieces[rng.usize(..pieces.len())]))
                .join(" ")
        )
    };
    (0..12).map(line).collect()
}

#[test]
#[ignore = "needs root"]
fn getent_and_innetgr_answer_as_files_does() {
    on_node(|| {
        node::install();
        let (site, text) = (Site::on_node("/etc/nsscache"), generated() + ODD);
        site.write("netgroup", &text);
        fs::write("/etc/netgroup", &text).unwrap();
        let names = "empty all ops inner long cut op o crlf last missing g0 g1 g2 g3 g4 g5 g6 g7 g8 g9 g10 g11";
        let answers = |service: &str| {
            let script = "ask() { getent -s $service netgroup \"$@\" || echo $1 fails; }
                for name in $names; do ask $name; ask $name node1 ann lab; ask $name '*' bob '*'; ask $name NODE2 cy x; ask $name node1 Ann '*'; done";
            sh(script).envs([("service", service), ("names", names)]).ok()
        };
        let expected = answers("files");
        assert!(
            expected.contains("(Node1,ann,Lab)")
                && expected.contains(" = 1")
                && expected.contains("missing fails")
        );
        assert_eq!(answers("cache"), expected);
        site.index();
        assert_eq!(answers("cache"), expected);

        let mut files = Repl::start(site.caller("repl").arg("files"));
        for method in METHODS {
            let mut ours = site.repl_by(method);
            // Enough for a busy process to keep its image.
            for name in names.split(' ').cycle().take(120) {
                for question in [format!("netgroup {name} all"), format!("netgroup {name} of cy")] {
                    assert_eq!(
                        ours.ask(&question),
                        files.ask(&question),
                        "{question}, by {method:?}"
                    );
                }
            }
        }
    });
}

#[test]
#[ignore = "needs root"]
fn enable_adds_the_netgroup_line_only_where_there_is_the_map() {
    on_node(|| {
        node::install();
        reset_login_settings();
        let (site, before) = (crate::machine::fill_etc(""), login_settings());
        ctl(&["enable"]).ok();
        assert!(
            !fs::read_to_string("/etc/nsswitch.conf")
                .unwrap()
                .lines()
                .any(|it| it.starts_with("netgroup") && it.contains("cache"))
        );
        site.write("netgroup", "ops (-,ann,)\n");
        ctl(&["enable"]).ok();
        assert!(sh("getent netgroup ops").ok().ends_with(" (-,ann,)\n"));
        ctl(&["disable"]).ok();
        assert_eq!(login_settings(), before);
    });
}
