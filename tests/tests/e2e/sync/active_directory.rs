//! A real Samba domain controller.

use std::net::TcpStream;
use std::process::{Command, Stdio};

use rig::node::{self, on_node};
use rig::{Background, wait_until};

use super::logins::Logins;
use super::*;

const PASSWORD: &str = "Test-passw0rd";

/// With no `ldap_id_mapping`, ids are as nsscache makes them.
const WITH_OFFSET: &str = "[group]\nldap_filter = (objectClass=group)\nldap_nested_groups = true
[DEFAULT]\nsource = ldap\nmaps = passwd, group, shadow, sshkey\ntimestamp_dir = /var/lib/nsscache
ldap_bind_password_file = /etc/nsscache.secret\nldap_base = cn=Users,dc=example,dc=com\nldap_scope = sub
ldap_filter = (&(objectCategory=person)(objectClass=user))\nldap_ad = true\nldap_offset = 100000
ldap_override_home_dir = /home/%%u\nldap_default_shell = /bin/bash\n";

fn entries() -> String {
    let dn = |cn: &str| format!("CN={cn},CN=Users,DC=example,DC=com");
    let user = |cn: &str, name: &str, uid: u32, more: &str| {
        let flags =
            if more.contains("userAccountControl") { "" } else { "userAccountControl: 544\n" };
        format!(
            "dn: {}\nobjectClass: user\nsAMAccountName: {name}\nuid: {name}\nuidNumber: {uid}\ngidNumber: 7000\n{flags}{more}\n",
            dn(cn)
        )
    };
    let group = |name: &str, gid: u32, members: &[&str]| {
        let members: String = members.iter().map(|cn| format!("member: {}\n", dn(cn))).collect();
        format!(
            "dn: {}\nobjectClass: group\nsAMAccountName: {name}\ngidNumber: {gid}\n{members}\n",
            dn(name)
        )
    };
    [
        user(
            r"Doe\, Jane",
            "jdoe",
            5001,
            "displayName: Jane Doe\nhomeDirectory: \\\\files\\jdoe\n",
        ),
        user("Off", "off", 5002, "userAccountControl: 546\n"),
        user("Past", "past", 5003, "accountExpires: 130000000000000000\n"),
        // The start of the year 2100, which is day 47482.
        user("Future", "future", 5004, "accountExpires: 157469184000000000\n"),
        user("Bob", "bob", 5005, ""),
        user("Cy", "cy", 5006, ""),
        group("inner", 7001, &["Cy"]),
        group("lab", 7000, &[r"Doe\, Jane", "Off", "Past", "Future", "Bob", "inner"]),
        format!("dn: {}\nchangetype: modify\nadd: member\nmember: {}\n\n", dn("inner"), dn("lab")),
    ]
    .concat()
}

/// Samba sends slices only when asked for one, where Windows does so from 1,500 values on.
fn in_slices_of_two(attribute: &str) -> Option<String> {
    let low: usize = if attribute == "member" {
        0
    } else {
        attribute.strip_prefix("member;range=")?.strip_suffix("-*")?.parse().ok()?
    };
    Some(format!("member;range={low}-{}", low + 1))
}

/// Installs the product too. The domain has [`entries`].
pub fn start_samba() -> Background {
    node::install();
    sh("rm -f /etc/samba/smb.conf; mkdir -p /run/samba
            samba-tool domain provision --targetdir=/tmp/dc --realm=EXAMPLE.COM --domain=EXAMPLE --server-role=dc \
                --host-name=dc1 --host-ip=127.0.0.1 --dns-backend=NONE --use-rfc2307 --adminpass=$password")
        .env("password", PASSWORD)
        .ok();
    let options = ["server services=ldap", "ldap server require strong auth=no", "tls enabled=no"]
        .map(|option| format!("--option={option}"));
    let samba = Command::new("samba")
        .args(["--foreground", "--model=single", "--configfile=/tmp/dc/etc/smb.conf"])
        .args(options)
        .stdout(Stdio::null())
        .in_background();
    wait_until("samba listens", || TcpStream::connect("127.0.0.1:389").is_ok());
    as_admin("printf %s \"$ldif\" | ldapmodify -a $as").env("ldif", entries()).ok();
    samba
}

/// In `script`, `$as` binds as the domain's administrator.
pub fn as_admin(script: &str) -> Command {
    let mut command = sh(script);
    command.env("as", format!("-x -H ldap://127.0.0.1 -D Administrator@example.com -w {PASSWORD}"));
    command
}

#[test]
#[ignore = "needs root"]
fn ids_ranges_primary_groups_and_disabled_accounts() {
    on_node(|| {
        let _samba = start_samba();
        let ldap = |script: &str| as_admin(script).ok();
        let rid = |name: &str| -> u32 {
            let sid = ldap(&format!(
                "ldapsearch -LLL $as -b dc=example,dc=com sAMAccountName={name} objectSid | sed -n 's/^objectSid:: //p'"
            ));
            u32::from_le_bytes(
                *data_encoding::BASE64.decode(sid.trim().as_bytes()).unwrap().last_chunk().unwrap(),
            )
        };

        write_secret(PASSWORD);
        let line = |map: &str, name: &str| lines_by_name(&text(map))[name].clone();
        let expiry = |name| line("shadow", name).split(':').nth(7).unwrap().to_owned();
        let site = |uri: &str| {
            format!(
                "files_dir = /etc/nsscache\nldap_bind_dn = Administrator@example.com\nldap_uri = {uri}"
            )
        };
        let sliced = proxy::start(u64::MAX, in_slices_of_two);
        for uri in ["ldap://127.0.0.1", &sliced] {
            configure(WITH_OFFSET, &site(uri));
            sync();
            let id = 100_000 + rid("jdoe");
            assert_eq!(
                line("passwd", "jdoe"),
                format!("jdoe:x:{id}:{id}:Jane Doe:/home/jdoe:/bin/bash")
            );
            assert!(line("passwd", "off").starts_with(&format!("off:x:{}:", 100_000 + rid("off"))));
            assert_eq!(
                line("group", "lab"),
                format!("lab:*:{}:bob,cy,future,jdoe", 100_000 + rid("lab"))
            );
            assert_eq!(
                line("group", "Domain Users").replace("dns-dc1,", ""),
                "Domain Users:*:100513:Administrator,bob,cy,future,jdoe"
            );
            assert_eq!(["jdoe", "off", "past", "future"].map(expiry), ["", "1", "1", "47482"]);
        }

        // Without ldap_ad the names and ids are POSIX ones, and all the rest still applies.
        fs::remove_dir_all("/etc/nsscache").unwrap();
        configure(
            WITH_OFFSET,
            &format!(
                "{}\nldap_ad = False\nldap_offset = 0\nldap_rfc2307bis = 1\nldap_nested_groups = 0",
                site(&sliced)
            ),
        );
        sync();
        assert_eq!(text("group"), "inner:*:7001:cy\nlab:*:7000:bob,future,jdoe\n");
        assert!(line("passwd", "off").starts_with("off:x:5002:7000:") && expiry("off") == "1");

        let withholding = proxy::start(u64::MAX, |attribute| {
            in_slices_of_two(attribute).map(|_| "member;range=0-1".into())
        });
        fs::remove_dir_all("/etc/nsscache").unwrap();
        configure(WITH_OFFSET, &site(&sliced));
        sync();
        configure(WITH_OFFSET, &site(&withholding));
        assert_fails_unchanged("withheld member");

        // A real login, through an ordinary account's eyes.
        let logins = Logins::start("lab");
        let dn = |cn: &str| format!("dn: CN={cn},CN=Users,DC=example,DC=com\nchangetype: modify\n");
        let modify = |ldif: &str| ldap(&format!("printf %s '{ldif}' | ldapmodify $as"));
        let key = format!("altSecurityIdentities: SSHKey:{}", logins.key.line());
        modify(&format!("{}add: altSecurityIdentities\n{key}\n", dn("Bob")));
        ldap(&format!("samba-tool user create reader {PASSWORD} -s /tmp/dc/etc/smb.conf"));
        let as_reader = site("ldap://127.0.0.1").replace("Administrator", "reader");
        configure(WITH_OFFSET, &as_reader);
        fs::remove_dir_all("/etc/nsscache").unwrap();
        sync();
        logins.assert_let_in("bob");
        modify(&(dn("Bob") + "replace: userAccountControl\nuserAccountControl: 546\n"));
        sync();
        logins.assert_shut_out("bob");

        modify(
            "dn: CN=Pre-Windows 2000 Compatible Access,CN=Builtin,DC=example,DC=com\n\
             changetype: modify\nreplace: member\n",
        );
        let (before, ran) = (text("group"), ctl(&["sync"]).run());
        assert!(
            ran.code == Some(1) && ran.stderr.contains("shows no userAccountControl"),
            "{ran:?}"
        );
        assert_eq!(text("group"), before);
        logins.assert_shut_out("bob");
        configure(WITH_OFFSET, &(as_reader + "\nldap_allow_missing_account_control = true"));
        sync();
    });
}
