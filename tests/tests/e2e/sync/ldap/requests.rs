//! How many requests a run makes, and in what sizes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;

#[test]
#[ignore = "needs root"]
fn any_paging_rule_that_lets_all_entries_out_will_do() {
    on_node(|| {
        node::install();
        let ldif = [TREE, &many_users(1_100), &group("lab", 10_000, "")].concat();
        for (rule, is_possible) in [
            ("size.soft=10 size.hard=10 size.prtotal=unlimited", true),
            ("size.soft=10 size.hard=unlimited", true),
            ("unlimited size.pr=100", true),
            ("size.soft=10 size.hard=10 size.pr=1 size.prtotal=unlimited", true),
            ("unlimited size.pr=noEstimate", true),
            ("unlimited size.prtotal=disabled", true),
            ("size.soft=10 size.hard=2000 size.prtotal=disabled", true),
            ("unlimited size.prtotal=1050", true),
            ("unlimited size.prtotal=1000", true),
            ("size.soft=10 size.hard=10 size.prtotal=1100", true),
            ("size.soft=10 size.hard=10 size.prtotal=1000", false),
            ("size.soft=10 size.hard=10 size.prtotal=1099", false),
            ("1099 size.prtotal=disabled", false),
            ("unlimited size.unchecked=100", false),
        ] {
            let slapd = Slapd::start(&ldif, &format!("sizelimit {rule}"));
            configure(&Slapd::config(&slapd.uri), "");
            if is_possible {
                assert_eq!(names_synced_anew().len(), 1_100, "{rule}");
            } else {
                assert_fails_at_once("size limit");
            }
        }
    });
}

static BINDS: AtomicUsize = AtomicUsize::new(0);

fn count_binds(string: &str) -> Option<String> {
    BINDS.fetch_add(usize::from(string == ADMIN), Relaxed);
    None
}

#[test]
#[ignore = "needs root"]
fn a_bad_password_is_tried_once_and_a_lost_connection_three_times() {
    on_node(|| {
        node::install();
        make_certificates("");
        let _slapd = Slapd::start(&small_directory(), &serving("server"));
        let (whole, lost) = (proxy::start(u64::MAX, count_binds), proxy::start(1, count_binds));
        for (uris, changes, cause, binds) in [
            (&*format!("{whole} {whole}"), "ldap_bind_password = old", "invalid credentials", 1),
            (&lost, "", "connection was lost", 3),
            (&lost, "ldap_retry_max = 2", "connection was lost", 2),
            (&lost, "ldap_retry_max = 0", "connection was lost", 1),
            // The first server may come back, though the second will stay untrusted.
            (&format!("{lost} ldaps://127.0.0.1"), "", "connection was lost", 3),
        ] {
            let bind = format!("ldap_bind_dn = {ADMIN}\nldap_bind_password = {PASSWORD}\n");
            configure(&(Slapd::config(uris) + &bind), changes);
            let ran = assert_fails_unchanged(cause);
            assert_eq!(BINDS.swap(0, Relaxed), binds, "{uris} {changes}: {ran:?}");
            assert!(ran.stderr.matches("invalid peer certificate").count() <= 1, "{ran:?}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn parts_of_the_tree_on_other_servers_get_one_warning() {
    on_node(|| {
        node::install();
        let referral = |n| {
            format!(
                "dn: ou=site{n},ou=users,dc=example,dc=local\nobjectClass: referral\n\
                 objectClass: extensibleObject\nou: site{n}\nref: ldap://127.0.0.1:1/ou=site{n}\n\n"
            )
        };
        let slapd =
            Slapd::start(&(small_directory() + &(0..30).map(referral).collect::<String>()), "");
        configure(&Slapd::config(&slapd.uri), "ldap_scope = sub");
        let warnings = sync();
        assert_eq!(warnings.lines().count(), 1, "{warnings}");
        assert!(warnings.contains("30 references: ldap://127.0.0.1:1/ou=site0"), "{warnings}");
        assert!(text("passwd").starts_with("u0:"));
        configure(&Slapd::config(&slapd.uri), "ldap_base = ou=site0,ou=users,dc=example,dc=local");
        assert_fails_at_once("referrals are not followed");
    });
}

#[test]
#[ignore = "needs root"]
fn an_alias_is_not_followed_and_the_run_says_so() {
    on_node(|| {
        let slapd = serve(&(many_users(2) + &lab(&[])));
        assert_eq!(sync(), "");
        let alias = "objectClass: alias\nobjectClass: extensibleObject\nuid: other\naliasedObjectName: cn=lab,ou=groups,dc=example,dc=local";
        slapd.modify(&format!("{}changetype: add\n{alias}\n", dn("uid=other")));
        assert!(
            sync().contains(
                "aliases such as uid=other,ou=users,dc=example,dc=local are not followed"
            )
        );
    });
}
