//! The systemd units, as far as they can be checked with no systemd running.

use rig::built::make_with_programs;
use rig::node::{self, on_node};
use rig::{Run, sh};

#[test]
#[ignore = "needs root"]
fn every_unit_is_sound_and_confined() {
    on_node(|| {
        make_with_programs("install").arg("install-krb").ok();
        let find = format!(
            "find {0}/deploy {0}/debian -name '*.service' -o -name '*.timer' -o -name '*.socket'",
            node::PROJECT
        );
        let units = sh(&find).ok();
        assert!(units.contains("nsscache-watch.service"), "{units}");
        for unit in units.lines() {
            // A setting that it does not know is only a complaint.
            let ran = sh(&format!("systemd-analyze verify --man=no {unit}")).run();
            assert!(ran.code == Some(0) && !ran.stderr.contains("nsscache"), "{ran:?}");
            if unit.ends_with(".service") {
                // Of 100. A unit with no confinement has 96, and the pull, which ends sessions, 37.
                sh(&format!("systemd-analyze security --offline=true --threshold=37 {unit}")).ok();
            }
        }
    });
}
