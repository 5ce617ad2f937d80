//! `docs/guide/job-tickets.md`.

use std::fs;
use std::net::TcpStream;

use rig::guide::Guide;
use rig::krb::{self, KEEPER, PLUGIN, Realm, Slurm, as_user};
use rig::node::on_node;
use rig::{Run, sh};

#[test]
#[ignore = "needs root"]
fn a_job_gets_its_owners_ticket_from_the_keeper() {
    on_node(|| {
        // The guide sets up a keeper of its own, in place of the rig's.
        let mut realm = Realm::start("");
        realm.keeper = None;
        sh("rm /etc/nsscache-krb.toml /etc/krb5.keytab
            kadmin.local delprinc -force nsscache/ctl.cluster.test")
        .ok();
        let mut guide = Guide::open("job-tickets")
            .replace("ctl.example.org", "ctl.cluster.test")
            .replace("kadmin -p admin/admin", "kadmin.local")
            .without_systemd("nsscache-krb-keeper")
            .replace("/usr/lib/x86_64-linux-gnu", "/usr/local/lib")
            // The rig starts each slurmd with the very line that the guide writes.
            .omit("sudo systemctl restart slurmd")
            .replace("kinit", "echo pw | kinit");

        guide.step("Start the keeper").ok();
        krb::wait_until("the keeper listens", || TcpStream::connect(KEEPER).is_ok());
        let _slurm = Slurm::start();
        fs::write("/etc/slurm/plugstack.conf", "").unwrap();
        krb::on("n1", &guide.script("Load the plugin")).ok();
        assert_eq!(sh("cat /etc/slurm/plugstack.conf").ok(), format!("{PLUGIN}\n"));

        let in_job = as_user("jdoe", &guide.script("Submit a job")).ok();
        assert!(in_job.contains("FILE:/tmp/krb5cc_10001_"), "{in_job}");
        assert!(in_job.contains("krbtgt/TEST@TEST") && !in_job.contains("renew until"), "{in_job}");

        as_user("jdoe", "nsscache-krb forget").ok();
        let held = as_user("jdoe", &guide.script("Outlast the renew limit")).ok();
        assert!(held.contains("jdoe@TEST, valid until"), "{held}");
    });
}
