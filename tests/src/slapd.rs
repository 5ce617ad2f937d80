//! A real OpenLDAP server on a node.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::{Background, Run, node, sh, wait_until};

pub const SUFFIX: &str = "dc=example,dc=local";
pub const ADMIN: &str = "cn=admin,dc=example,dc=local";
/// Python's nsscache would turn it into 7.
pub const PASSWORD: &str = "007";

/// The settings with which it tells of changes.
pub const SYNCPROV: &str = "moduleload syncprov\noverlay syncprov\n";

/// The entries above the users and groups.
pub const TREE: &str = "\
dn: dc=example,dc=local\nobjectClass: dcObject\nobjectClass: organization\no: Example\ndc: example\n
dn: ou=users,dc=example,dc=local\nobjectClass: organizationalUnit\nou: users\n
dn: ou=groups,dc=example,dc=local\nobjectClass: organizationalUnit\nou: groups\n\n";

const SCHEMAS: &str = "\
include /etc/ldap/schema/core.schema\ninclude /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/nis.schema\ninclude /etc/ldap/schema/inetorgperson.schema
attributetype ( 1.3.6.1.4.1.24552.500.1.1.1.13 NAME 'sshPublicKey' EQUALITY octetStringMatch SYNTAX 1.3.6.1.4.1.1466.115.121.1.40 )
objectclass ( 1.3.6.1.4.1.24552.500.1.1.2.0 NAME 'ldapPublicKey' AUXILIARY MAY ( sshPublicKey $ uid ) )
modulepath /usr/lib/ldap\nmoduleload back_mdb\nloglevel 0\n";

pub struct Slapd {
    pub uri: String,
    command: Command,
    address: (&'static str, u16),
    process: Option<Background>,
}

impl Slapd {
    /// Serves `ldif` on the usual ports. LDAPS works if `settings` name a certificate.
    pub fn start(ldif: &str, settings: &str) -> Self {
        Self::start_also_on("", ldif, settings)
    }

    /// `uris` has blanks between them.
    pub fn start_also_on(uris: &str, ldif: &str, settings: &str) -> Self {
        let folder = tempfile::tempdir().unwrap().keep().display().to_string();
        fs::write(format!("{folder}/data.ldif"), ldif).unwrap();
        Self::listen(uris, &folder, settings, 389)
    }

    /// Loads `data.ldif` of `folder`, and keeps its database there.
    pub fn serve(folder: &str, settings: &str, port: u16) -> Self {
        Self::listen("", folder, settings, port)
    }

    fn listen(uris: &str, folder: &str, settings: &str, port: u16) -> Self {
        assert!(node::is_inside());
        let database = format!(
            "database mdb\nmaxsize 17179869184\ndbnosync\nsuffix {SUFFIX}\nrootdn {ADMIN}\nrootpw {PASSWORD}\ndirectory {folder}\n"
        );
        // From the first overlay on, the settings are the database's.
        let (global, own) = settings.split_at(settings.find("overlay ").unwrap_or(settings.len()));
        fs::write(format!("{folder}/slapd.conf"), format!("{SCHEMAS}{global}\n{database}{own}\n"))
            .unwrap();
        sh("slapadd -q -f slapd.conf -l data.ldif; rm data.ldif").current_dir(folder).ok();
        let uri = format!("ldap://127.0.0.1:{port}");
        let secure = if settings.contains("TLSCertificateFile") { "ldaps://127.0.0.1" } else { "" };
        // The one that is waited for comes last.
        let uris = format!("{uris} {secure} {uri}");
        let mut command = Command::new("slapd");
        command.args(["-d0", "-f", &format!("{folder}/slapd.conf"), "-h", uris.trim()]);
        let mut slapd = Self { uri, command, address: ("127.0.0.1", port), process: None };
        slapd.restart();
        slapd
    }

    /// As a crash would.
    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.stop();
        self.process = Some(self.command.in_background());
        wait_until("slapd listens", || TcpStream::connect(self.address).is_ok());
    }

    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().unwrap().signal(signal);
    }

    /// Applies LDIF, in which a record without a change type is added.
    pub fn modify(&self, ldif: &str) {
        self.ldapmodify(ldif).ok();
    }

    /// The same, where a value may be there already, or not there to be deleted.
    pub fn try_to_modify(&self, ldif: &str) {
        let ran = self.ldapmodify(ldif).run();
        assert!(matches!(ran.code, Some(0 | 16 | 20)), "{ldif}{ran:?}");
    }

    fn ldapmodify(&self, ldif: &str) -> Command {
        let mut command =
            sh("printf %s \"$ldif\" | ldapmodify -a -x -H $uri -D $admin -w $password");
        command.envs([
            ("ldif", ldif),
            ("uri", &self.uri),
            ("admin", ADMIN),
            ("password", PASSWORD),
        ]);
        command
    }

    /// An `nsscache.conf` for this server, that ends in its `[DEFAULT]` section.
    pub fn config(uri: &str) -> String {
        format!(
            "[group]\nldap_base = ou=groups,{SUFFIX}\nldap_filter = (objectClass=posixGroup)\n\
             [DEFAULT]\nsource = ldap\ncache = files\nmaps = passwd, group, shadow, sshkey\n\
             files_dir = /etc/nsscache\ntimestamp_dir = /var/lib/nsscache\nldap_uri = {uri}\n\
             ldap_base = ou=users,{SUFFIX}\nldap_filter = (objectClass=posixAccount)\nldap_retry_delay = 0\n"
        )
    }
}
