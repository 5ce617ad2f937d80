//! Which crate may use which, as `docs/development/architecture.md` has it.

use std::collections::BTreeSet;
use std::process::Command;

use rig::{Run, built, sh};

const LIBRARIES: [&str; 6] =
    ["common", "libs/generation", "libs/node", "libs/net", "libs/sync", "libs/delivery"];

/// The names of the crates that the one in `folder` links, down to this depth.
fn linked(folder: &str, depth: u8) -> BTreeSet<String> {
    let mut tree = Command::new(env!("CARGO"));
    tree.args(["tree", "--locked", "--all-features", "--edges", "normal,no-proc-macro"]);
    tree.args(["--prefix", "none", "--depth", &depth.to_string()]);
    let tree = tree.current_dir(built::project().join(folder)).ok();
    tree.lines().skip(1).map(|line| line.split(' ').next().unwrap().into()).collect()
}

#[test]
fn each_crate_uses_just_these_of_ours() {
    for (folder, expected) in [
        ("common", ""),
        ("nss-cache", "common"),
        ("authkeys-cmd", "common"),
        ("libs/generation", "common"),
        ("libs/node", "common generation"),
        ("libs/net", ""),
        ("libs/sync", "common generation kerberos net"),
        ("libs/delivery", "common generation net"),
        ("krb", "common kerberos krb-wire node"),
        ("krb/kerberos", "common krb-wire"),
        ("password", "common kerberos node sync"),
        ("krb/spank", ""),
        ("krb/wire", ""),
        ("ctl", "common delivery generation node sync"),
        ("sso/service", "common generation net node"),
        ("sso/login", "net"),
        ("sso/ca", "common node sso-service"),
        ("sso/client", "net sso-login"),
        ("kube/server", "common generation net sso-service"),
        ("kube/plugin", "sso-login"),
    ] {
        let linked = linked(folder, 1);
        let ours: Vec<_> =
            linked.iter().filter_map(|name| name.strip_prefix("nsscache-")).collect();
        assert_eq!(ours.join(" "), expected, "{folder}");
    }
}

/// A list of what is allowed also keeps out the LDAP, TLS and HTTP crates that we have not heard of.
#[test]
fn the_module_and_the_key_command_link_just_these() {
    let of_both = "bitflags bytemuck cfg-if libc memchr memmap2 nix nsscache-common safe_arch wide \
                   xxhash-rust zeroize";
    let of_keys = "block-buffer cpufeatures crypto-common data-encoding digest hybrid-array lexopt \
                   md-5 memoffset regex-lite sha2 typenum";
    for (folder, own) in [("nss-cache", "once_cell"), ("authkeys-cmd", of_keys)] {
        let mut linked = linked(folder, u8::MAX);
        assert!(linked.contains("memmap2"), "{linked:?}");
        linked.retain(|name| !of_both.split(' ').chain(own.split(' ')).any(|it| it == name));
        assert_eq!(linked, BTreeSet::new(), "{folder}");
    }
}

#[test]
fn only_net_speaks_tls_and_http() {
    for library in LIBRARIES {
        assert_eq!(linked(library, 1).contains("rustls"), library == "libs/net", "{library}");
        assert_eq!(linked(library, 1).contains("ureq"), library == "libs/net", "{library}");
    }
}

#[test]
fn libraries_neither_print_nor_parse_flags() {
    let prints = |folder: &str| {
        let grep = r"grep -rnE '\b(e?print(ln)?|dbg)!|io::std(out|err)\b|env::args' $folder/src";
        sh(grep).env("folder", folder).current_dir(built::project()).run().code
    };
    assert_eq!(prints("ctl"), Some(0));
    for library in LIBRARIES {
        assert_eq!(prints(library), Some(1), "{library}");
        assert!(!linked(library, u8::MAX).contains("clap"), "{library}");
    }
}
