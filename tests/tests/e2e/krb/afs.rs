//! Real `aklog` and OpenAFS's protection server. Only the kernel's part is stood in for.

use rig::built::{self, downloaded};

use super::*;

const PACKAGES: [&str; 3] = ["openafs-client", "openafs-dbserver", "openafs-krb5"];

fn start_cell() -> Background {
    for package in PACKAGES {
        sh("dpkg-deb -x $deb /run/afs").env("deb", downloaded(package)).ok();
    }
    add_key("afs/test", "/run/afs.keytab");
    // OpenAFS passes over addresses in 127.0.0.0/16.
    sh(r"cp -a /run/afs/usr/. /usr
        ip addr add 127.1.0.1/32 dev lo; echo '127.1.0.1 afs.test' >>/etc/hosts
        mkdir -p /etc/openafs/server /var/lib/openafs/db /var/lib/openafs/local /var/log/openafs
        echo test | tee /etc/openafs/ThisCell >/etc/openafs/server/ThisCell
        printf '>test\n127.1.0.1 #afs.test\n' | tee /etc/openafs/CellServDB >/etc/openafs/server/CellServDB
        echo 'f 127.1.0.1' >/var/lib/openafs/local/NetInfo
        asetkey add rxkad_krb5 2 18 /run/afs.keytab afs/test@TEST
        cc -shared -fPIC -Wall -Wextra -Werror -o /usr/lib/afs_module.so $project/tests/callers/afs_module.c")
    .env("project", built::project())
    .ok();
    let server = sh("exec unshare --uts sh -c 'hostname afs.test; exec /usr/lib/openafs/ptserver'")
        .in_background();
    let has_user =
        || sh("pts createuser jdoe -localauth || { sleep 1; false; }").run().code == Some(0);
    wait_until("the server takes changes", has_user);
    fs::write("/etc/ld.so.preload", "/usr/lib/afs_module.so\n").unwrap();
    server
}

#[test]
#[ignore = "needs root"]
fn each_job_has_its_own_pag_with_tokens_that_outlive_its_first_ticket() {
    let _ = PACKAGES.map(downloaded);
    on_node(|| {
        let _realm = Realm::start("afs = true");
        let (_cell, _slurm) = (start_cell(), Slurm::start());
        kinit("jdoe", "-f -l 12s -r 10m");
        let pag = "keyctl search @s user pag >/dev/null; keyctl id @s";
        let script = format!(
            "{pag}; pts creategroup jdoe:early >/dev/null; keyctl search @s user token >/dev/null
             srun sh -ec 'sleep 16; pts creategroup jdoe:step' >/dev/null
             pts creategroup jdoe:late >/dev/null"
        );
        let (job, _) = sbatch("jdoe", "-w n1", &script);

        // ann has no ticket, and gets none of jdoe's tokens on the same node.
        wait_until("jdoe has tokens", || {
            sh("pts examine jdoe:early -localauth").run().code == Some(0)
        });
        let (other, _) =
            sbatch("ann", "-w n1", &format!("{pag}; ! pts creategroup jdoe:ann 2>/dev/null"));
        let others_pag = output_once_completed(&other);

        // Opening a FIFO waits for its reader, and aklog has run by then.
        let logging = "#!/bin/sh\n/usr/bin/aklog && id -un >/home/jdoe/ran-aklog\n";
        fs::write("/usr/local/bin/aklog", logging).unwrap();
        sh("chmod 755 /usr/local/bin/aklog; mkfifo -m 666 /run/fifo").ok();
        configure("afs = true\naklog_dirs = ['/nowhere', '/usr/local/bin']");
        sbatch("jdoe", "-w n2 -o /run/fifo", "pts creategroup jdoe:fifo");
        wait_until("aklog has run", || sh("cat /home/jdoe/ran-aklog").run().stdout == "jdoe\n");
        assert!(sh("cat /run/fifo").ok().contains("group jdoe:fifo has id"));

        let her_pag = output_once_completed(&job);
        assert!(her_pag.trim().parse::<u32>().is_ok() && her_pag != others_pag, "{her_pag}");
        let groups = sh("pts listowned jdoe -localauth | tail -n +2 | sort | xargs").ok();
        assert_eq!(groups, "jdoe:early jdoe:fifo jdoe:late jdoe:step\n");

        configure("afs = true\naklog_dirs = []");
        let (job, _) = sbatch("jdoe", "", "klist -s");
        assert_one_line(&output_once_completed(&job), "no AFS tokens yet: there is no aklog");
        wait_until_clean();
    });
}
