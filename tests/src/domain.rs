//! A real Samba domain controller with DNS and a KDC, this node joined to it, and real SSSD.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use data_encoding::BASE64;

use crate::{Background, Run, built, sh, wait_until};

pub const NAME: &str = "ad.example.test";
pub const BASE: &str = "DC=ad,DC=example,DC=test";
pub const PASSWORD: &str = "Rig-pass-1";
pub const LOG: &str = "/run/samba.log";
const SID: &str = "S-1-5-21-1111111111-2222222222-3333333333";

const SET_UP: &str = r#"
    for package in "$packages"/*.deb; do dpkg-deb -x "$package" /tmp/unpacked; done
    cp -a /tmp/unpacked/usr/. /usr; cp -a /tmp/unpacked/lib/. /usr/lib; rm -r /tmp/unpacked; ldconfig
    rm -rf /etc/resolv.conf /etc/krb5.keytab /etc/samba/smb.conf /var/lib/samba/*
    mkdir -p /etc/sssd /var/log/sssd /var/lib/samba/private /run/samba /etc/ldap
    hostname node1.$domain
    # With only 127.0.0.1, getaddrinfo takes the machine for one without IPv4.
    ip addr replace 127.0.0.2/8 dev lo
    # Samba puts no loopback address into DNS, and Kerberos asks with a final dot.
    printf '127.0.0.1 dc.%s dc.%s. dc localhost\n127.0.0.2 node1.%s node1\n' $domain $domain $domain >/etc/hosts
    echo 'nameserver 127.0.0.1' >/etc/resolv.conf; echo 'SASL_NOCANON on' >/etc/ldap/ldap.conf
    printf '[libdefaults]\ndefault_realm = %s\nrdns = false\ndns_canonicalize_hostname = false\n' $realm >/etc/krb5.conf
    samba-tool domain provision --realm=$realm --domain=EXAMPLE --domain-sid=$sid --adminpass=$password \
        --server-role=dc --host-name=dc --host-ip=127.0.0.1 --option=interfaces=127.0.0.1 \
        --option='bind interfaces only=yes' --option='vfs objects=dfs_samba4 acl_xattr xattr_tdb' \
        --option='server services=-nbt -wrepl -drepl -kcc -ntp_signd -dnsupdate' --option='tls enabled=no'
    sed -i '/dns forwarder/d' /etc/samba/smb.conf; samba_spnupdate"#;

/// A node has no network, so a test asks for this before it goes there.
pub fn packages() -> PathBuf {
    built::downloaded_with_dependencies(
        "adcli ldb-tools libnss-sss libpam-sss pamtester sssd-ad winbind",
    )
}

pub struct Domain {
    samba: Option<Background>,
}

impl Domain {
    /// `ldif` may choose its SIDs.
    pub fn start(ldif: &str) -> Self {
        let realm = NAME.to_uppercase();
        let values = [("domain", NAME), ("realm", &realm), ("sid", SID), ("password", PASSWORD)];
        fs::write(
            "/etc/nsswitch.conf",
            "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\n",
        )
        .unwrap();
        sh(SET_UP).env("packages", packages()).envs(values).ok();
        let mut domain = Self { samba: None };
        domain.modify(ldif);
        domain.restart("");
        sh("printf %s $password | adcli join --stdin-password --domain=$domain --domain-controller=dc.$domain").envs(values).ok();
        domain
    }

    /// With further flags. Its output goes to [`LOG`].
    pub fn restart(&mut self, flags: &str) {
        self.stop();
        let start =
            format!("exec samba --foreground --debug-stdout --model=single {flags} >{LOG} 2>&1");
        self.samba = Some(sh(&start).in_background());
        wait_until("Samba listens", || {
            [53, 88, 389, 445].iter().all(|&port| TcpStream::connect(("127.0.0.1", port)).is_ok())
        });
    }

    /// Its helpers end once it has.
    pub fn stop(&mut self) {
        self.samba = None;
        wait_until("Samba has ended", || TcpStream::connect("127.0.0.1:445").is_err());
    }

    /// Applies LDIF, in which a record without a change type is added.
    pub fn modify(&self, ldif: &str) {
        fs::write("/run/change.ldif", ldif).unwrap();
        sh("ldbmodify -H /var/lib/samba/private/sam.ldb --relax --nosync /run/change.ldif").ok();
    }
}

pub struct Sssd(pub Background);

impl Sssd {
    /// With an empty cache, and these lines at the end of its domain's section.
    pub fn start(settings: &str) -> Self {
        let start = format!(
            "[sssd]\nservices = nss, pam\ndomains = {NAME}\n[domain/{NAME}]\nid_provider = ad\ndyndns_update = false\n"
        );
        fs::write("/etc/sssd/sssd.conf", start + settings + "\n").unwrap();
        fs::set_permissions("/etc/sssd/sssd.conf", fs::Permissions::from_mode(0o600)).unwrap();
        sh("rm -rf /var/lib/sss /run/sssd.pid; mkdir -p /var/lib/sss; cd /var/lib/sss
            mkdir -p db mc gpo_cache pipes/private pubconf/krb5.include.d")
        .ok();
        let sssd = Self(sh("exec sssd --interactive --logger=files").in_background());
        wait_until("SSSD answers", || {
            sh(&format!("getent -s sss group ready@{NAME}")).run().code == Some(0)
        });
        sssd
    }
}

impl Drop for Sssd {
    /// So that it takes its children along.
    fn drop(&mut self) {
        if self.0.0.try_wait().unwrap().is_none() {
            self.0.signal(nix::sys::signal::Signal::SIGTERM);
            self.0.0.wait().unwrap();
        }
    }
}

pub fn dn(name: &str) -> String {
    format!("CN={name},CN=Users,{BASE}")
}

/// Her password is [`PASSWORD`].
pub fn person(name: &str, rid: u32, attributes: &str) -> String {
    let quoted =
        Vec::from_iter(format!("\"{PASSWORD}\"").encode_utf16().flat_map(u16::to_le_bytes));
    let flags =
        if attributes.contains("userAccountControl") { "" } else { "userAccountControl: 512\n" };
    user(name, rid, &format!("unicodePwd:: {}\n{flags}{attributes}", BASE64.encode(&quoted)))
}

fn user(name: &str, rid: u32, attributes: &str) -> String {
    format!(
        "dn: {}\nobjectClass: user\nsAMAccountName: {name}\nobjectSid: {SID}-{rid}\n{attributes}\n",
        dn(name)
    )
}

pub fn group(name: &str, rid: u32, members: &[impl AsRef<str>], attributes: &str) -> String {
    let members =
        String::from_iter(members.iter().map(|it| format!("member: {}\n", dn(it.as_ref()))));
    format!(
        "dn: {}\nobjectClass: group\nsAMAccountName: {name}\nobjectSid: {SID}-{rid}\n{members}{attributes}\n",
        dn(name)
    )
}

pub fn generated_name(number: u32) -> String {
    match number % 3 {
        0 => format!("user{number}"),
        1 => format!("Some.User{number}"),
        _ => format!("Some User {number}"),
    }
}

/// Users with capitals, blanks and RIDs in five slices. Each is in one group of twenty, and those nest
/// four deep. There are also a mailing list between two groups, and the group by which [`Sssd::start`] knows it is up.
pub fn generated(users: u32) -> String {
    let user = |it: u32| {
        let posix = format!(
            "uidNumber: {}\ngidNumber: 7000\ngecos: User {it}\nunixHomeDirectory: /u/U{it}\nloginShell: /bin/sh\n",
            10_000 + it
        );
        let attributes =
            format!("userAccountControl: 544\n{}", if it.is_multiple_of(7) { &posix } else { "" });
        user(&generated_name(it), 10_000 + it + it % 5 * 230_000, &attributes)
    };
    let (teams, name) = (users / 20, |it: u32| format!("Team {it}"));
    let team = |it: u32| {
        let inner = Some(it + 1).filter(|&inner| inner % 4 > 0 && inner < teams).map(name);
        let members = Vec::from_iter((20 * it..20 * it + 20).map(generated_name).chain(inner));
        group(&name(it), 5000 + it + it % 2 * 400_000, &members, "")
    };
    let others = [
        group("Newsletter", 4001, &[generated_name(0)], "groupType: 2\n"),
        group("Behind-List", 4002, &["Newsletter"], ""),
        group("ready", 4003, &[generated_name(0)], "gidNumber: 7000\n"),
        format!(
            "dn: {}\nchangetype: modify\nreplace: primaryGroupID\nprimaryGroupID: 5000\n\n",
            dn(&generated_name(1))
        ),
    ];
    (0..users).map(user).chain((0..teams).rev().map(team)).chain(others).collect()
}
