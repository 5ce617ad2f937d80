//! After any series of changes and restarts, the texts are those of a full sync.

use fastrand::Rng;
use rig::ssh::KeyPair;

use super::*;

const UNITS: [&str; 3] = ["ou=users", "ou=team,ou=users", "ou=away"];

/// slapd mends groups and `memberOf` by itself here, and tells nobody of that.
const OVERLAYS: &str = "moduleload memberof\nmoduleload refint\n\
    overlay memberof\nmemberof-refint true\noverlay refint\nrefint_attributes member";

/// Groups are known by DN, users by the group `access`, and one of two shells means disabled.
const SETTINGS: &str = "ldap_scope = sub\nldap_rfc2307bis = true\nldap_nested_groups = true\n\
    ldap_filter = (&(objectClass=posixAccount)(memberOf=cn=access,dc=example,dc=local))\n\
    ldap_disabled_filter = (loginShell=/bin/false)\nmax_removed_percent = 100\nfollow_heartbeat_seconds = 1";

struct History {
    rng: Rng,
    key: String,
    /// Each user's name and unit. No name or id is used twice, so the ledger has nothing to decide.
    users: Vec<(String, usize)>,
    groups: Vec<String>,
    numbers: std::ops::RangeFrom<u32>,
    is_team_away: bool,
}

impl History {
    fn unit(&self, unit: usize) -> String {
        let path = if unit == 1 && self.is_team_away { "ou=team,ou=away" } else { UNITS[unit] };
        format!("{path},{SUFFIX}")
    }

    fn dn(&self, user: usize) -> String {
        format!("uid={},{}", self.users[user].0, self.unit(self.users[user].1))
    }

    fn add_user(&mut self) -> String {
        let number = self.numbers.next().unwrap();
        self.users.push((format!("u{number}"), self.rng.usize(..2)));
        let dn = self.dn(self.users.len() - 1);
        let entry = user("uid=x", &format!("u{number}"), number, "");
        let (_, attributes) = entry.split_once('\n').unwrap();
        format!(
            "dn: {dn}\n{attributes}{}",
            modify(&format!("cn=access,{SUFFIX}"), "add", "member", &dn)
        )
    }

    fn add_group(&mut self) -> String {
        let number = self.numbers.next().unwrap();
        self.groups.push(format!("cn=g{number},ou=groups,{SUFFIX}"));
        format!(
            "dn: cn=g{number},ou=groups,{SUFFIX}\nobjectClass: groupOfNames\nobjectClass: extensibleObject\n\
             gidNumber: {number}\nmember: {SUFFIX}\n\n"
        )
    }

    /// A change may fail, as when a member is added twice.
    fn step(&mut self) -> String {
        let (user, group) =
            (self.rng.usize(1..self.users.len()), self.rng.usize(..self.groups.len()));
        let (dn, group_dn, number) =
            (self.dn(user), self.groups[group].clone(), self.numbers.next().unwrap());
        let verb = ["add", "add", "delete"][self.rng.usize(..3)];
        match self.rng.u8(..14) {
            0 | 1 => self.add_user(),
            2 => self.add_group(),
            3 => {
                modify(&dn, "replace", "loginShell", ["/bin/sh", "/bin/false"][self.rng.usize(..2)])
            }
            4 => modify(&dn, "replace", "sshPublicKey", &format!("{} {number}", self.key)),
            5 | 6 => modify(&group_dn, verb, "member", &dn),
            7 => modify(&group_dn, verb, "member", &self.groups[0]),
            8 => modify(&format!("cn=access,{SUFFIX}"), verb, "member", &dn),
            9 | 10 => {
                self.users[user] = (format!("r{number}"), self.rng.usize(..UNITS.len()));
                rename(&dn, &self.dn(user))
            }
            11 => {
                self.groups[group] = format!("cn=r{number},ou=groups,{SUFFIX}");
                rename(&group_dn, &self.groups[group])
            }
            12 if self.users.len() > 3 => {
                self.users.remove(user);
                format!("dn: {dn}\nchangetype: delete\n\n")
            }
            _ => {
                let old = self.unit(1);
                self.is_team_away ^= true;
                rename(&old, &self.unit(1))
            }
        }
    }
}

fn modify(dn: &str, verb: &str, attribute: &str, value: &str) -> String {
    format!("dn: {dn}\nchangetype: modify\n{verb}: {attribute}\n{attribute}: {value}\n\n")
}

fn rename(old: &str, new: &str) -> String {
    let (rdn, parent) = new.split_once(',').unwrap();
    format!(
        "dn: {old}\nchangetype: modrdn\nnewrdn: {rdn}\ndeleteoldrdn: 1\nnewsuperior: {parent}\n\n"
    )
}

#[test]
#[ignore = "needs root"]
fn after_any_history_the_texts_equal_a_full_syncs() {
    on_node(|| {
        for seed in 1..4 {
            let _ = fs::remove_dir_all("/etc/nsscache");
            let units = UNITS[1..]
                .iter()
                .map(|unit| format!("dn: {unit},{SUFFIX}\nobjectClass: organizationalUnit\n\n"));
            let access =
                format!("dn: cn=access,{SUFFIX}\nobjectClass: groupOfNames\nmember: {SUFFIX}\n\n");
            let mut slapd = serve_and_tell(&(units.collect::<String>() + &access), OVERLAYS);
            configure(&Slapd::config(&slapd.uri).replace("posixGroup", "groupOfNames"), SETTINGS);
            let mut history = History {
                rng: Rng::with_seed(seed),
                key: KeyPair::new("").line(),
                users: Vec::new(),
                groups: Vec::new(),
                numbers: 20_000..,
                is_team_away: false,
            };
            // The first user stays as she is, since passwd may not be empty.
            let first = user("uid=u", "u", 19_999, "")
                + &modify(
                    &format!("cn=access,{SUFFIX}"),
                    "add",
                    "member",
                    &format!("uid=u,ou=users,{SUFFIX}"),
                );
            history.users.push(("u".into(), 0));
            slapd.modify(
                &(first
                    + &history.add_group()
                    + &(0..5).map(|_| history.add_user()).collect::<String>()),
            );
            let _follower = start("");
            for _ in 0..10 {
                let restart_at = history.rng.usize(..40);
                for step in 0..history.rng.usize(1..12) {
                    if step == restart_at {
                        slapd.restart();
                    }
                    slapd.try_to_modify(&history.step());
                }
                assert_catches_up_with_a_full_sync();
            }
        }
    });
}

#[test]
#[ignore = "needs root"]
fn everyday_changes_take_no_whole_run_and_give_a_full_syncs_texts() {
    on_node(|| {
        let slapd = serve_and_tell(&(many_users(5) + &lab(&["u1", "u2", "u3", "new"])), "");
        // With a search of its own, shadow can change while the user's other records do not.
        let shadow = "[shadow]\nldap_filter = (uid=*)\n";
        configure(
            &(shadow.to_owned() + &Slapd::config(&slapd.uri)),
            "ldap_disabled_filter = (gecos=gone)",
        );
        let _follower = start("");
        let (group, dn) =
            (format!("cn=lab,ou=groups,{SUFFIX}"), |name| format!("uid={name},ou=users,{SUFFIX}"));
        for change in [
            user("uid=new", "new", 30_000, ""),
            replacing("uid=u1", "gecos", "gone"),
            replacing("uid=u2", "userPassword", "{crypt}$6$x"),
            replacing("uid=u2", "sshPublicKey", &KeyPair::new("").line()),
            modify(&group, "delete", "memberUid", "u2"),
            replacing("uid=u1", "gecos", "back"),
            format!("dn: {}\nchangetype: delete\n", dn("u4")),
        ] {
            let before = MAPS.map(text);
            slapd.modify(&change);
            wait_until(&change, || MAPS.map(text) != before);
            assert_catches_up_with_a_full_sync();
            // A whole run would have sorted her line in among the other holders'.
            let ledger = fs::read_to_string("/etc/nsscache/.nsscache-ledger").unwrap();
            assert!(
                ledger.find("\nuser\tholds\tnew\t") > ledger.find("\nsource\t"),
                "{change}{ledger}"
            );
        }
    });
}
