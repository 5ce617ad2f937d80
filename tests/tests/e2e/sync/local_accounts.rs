//! The directory takes over none of this machine's own accounts.

use rig::node::on_node;

use super::logins::Logins;
use super::*;

#[test]
#[ignore = "needs root"]
fn a_user_with_a_local_accounts_uid_gets_no_keys() {
    on_node(|| {
        let slapd = serve(&(many_users(1) + &lab(&[])));
        let logins = Logins::start("lab");
        let key = logins.key.line();
        sh("useradd -u 30000 ops").ok();
        slapd.modify(&user("uid=eve", "eve", 30_000, &format!("sshPublicKey: {key}\n")));
        assert!(sync().contains("\"eve\" has the uid 30000 of \"ops\""));
        assert_eq!(logins.run("eve", "true"), None);
        assert_eq!(sh("nsscache-authkeys --allow-local eve eve").ok(), key + "\n");
        for doctor in [&["doctor"][..], &["doctor", "eve"]] {
            let report = json(ctl(doctor).arg("--json"));
            let names_it = |step: &serde_json::Value| {
                step["verdict"] == "fail"
                    && step["detail"].to_string().contains("uid of the local account ops")
            };
            assert!(report["steps"].as_array().unwrap().iter().any(names_it), "{report}");
        }
        sh("userdel ops").ok();
        assert_eq!(logins.run("eve", "id -un").as_deref(), Some("eve\n"));
    });
}
