//! Our SELinux module, linked with the reference policy. No kernel enforces it here.

use rig::node::{self, on_node};
use rig::{Run, built, sh};

#[test]
fn with_our_module_the_reference_policy_lets_sshd_use_every_file() {
    let tools = built::downloaded_with_dependencies("policycoreutils");
    let queries = built::downloaded_with_dependencies("setools");
    let policy = built::downloaded("selinux-policy-default");
    on_node(|| {
        sh("for it in $tools/*.deb $queries/*.deb $policy; do dpkg-deb -x $it /tmp/unpacked; done
            cd /tmp/unpacked; cp -r usr/* sbin /usr; cp -r etc/* /etc
            ldconfig; mkdir -p /var/lib/selinux /etc/selinux/default/policy; echo SELINUXTYPE=default >/etc/selinux/config
            semodule -n -i /usr/share/selinux/default/*.pp.bz2 $project/deploy/selinux/nsscache.cil")
        .envs([("tools", &tools), ("queries", &queries), ("policy", &policy)])
        .env("project", node::PROJECT)
        .ok();
        for (path, kind, domain, needs) in [
            ("/usr/bin/nsscache-authkeys", "bin_t", "sshd_t", "execute_no_trans"),
            ("/usr/lib64/libnss_cache.so.2", "lib_t", "sshd_t", "execute"),
            ("/etc/nsscache/sshkey.cache", "etc_t", "sshd_t", "read"),
            ("/etc/nsscache/shadow.cache", "etc_t", "chkpwd_t", "read"),
            ("/etc/shadow.cache", "shadow_t", "chkpwd_t", "read"),
            ("/var/cache/nsscache/passwd.cache.idx", "etc_t", "sshd_t", "map"),
        ] {
            let label = sh(&format!("matchpathcon -n -m file {path}")).ok();
            assert_eq!(label.split(':').nth(2), Some(kind), "{path}");
            let search = format!(
                "sesearch -A -s {domain} -t {kind} -c file -p {needs} /etc/selinux/default/policy/*"
            );
            // A rule that depends on a boolean ends in its name.
            assert!(sh(&search).ok().lines().any(|rule| rule.ends_with(';')), "{search}");
        }
    });
}
