//! Filters are read as libldap reads them.

use super::*;

/// One a line.
const FILTERS: &str = r"uid=ann
(&(objectClass=posixAccount) (uid=*))
(&  (uid=a*)	(!(uid=bob)) )
( | ( uid=ann)( uid=bob))
(! (uid=ann))
(uid=ann )
(&)
(|)
(& )
(gecos=A \28x\29 \2a \5C)
(gecos=A \(x\) \* \\)
(gecos=*\(x\)*)
(gecos=*\**)
gecos=*\(x*
(gecos=a=b)
(gecos=*=*)
(description=J\c3\b3zef)
(description=józ*)
(uid=*n*n*)
(uid=*b)
(uid=)
(uidNumber>=10002)
(uidNumber<=10002)
(uid~=ann)
(UID=ANN)
(0.9.2342.19200300.100.1.1=ann)
(description;lang-pl=*)
(uid:caseExactMatch:=ann)
(uid:2.5.13.5:=Ann)
(uid:=ann)
(ou:dn:=users)
(ou:DN:caseIgnoreMatch:=users)
(:dn:2.5.13.2:=users)
(:caseExactMatch:=bob)
(uidNumber:1.2.840.113556.1.4.803:=2)
(uid::=ann)
(uid:dn::=ann)
(noSuchAttribute=1)
((uid=ann))
(&((uid=ann)))
(uid=ann)(uid=bob)
(!(uid=ann)(uid=bob))
(!)
(&uid=ann)
(&(uid=*)uid=ann)
(uid =ann)
(uid=a**n)
(uid>=a*)
(uid=a\n)
(uid=a\6)
(gecos=A (x)*)
(uid=ann
(uid=ann))
(=ann)
(:=ann)
(uid)
()";

#[test]
#[ignore = "needs root"]
fn a_filter_finds_whom_ldapsearch_finds() {
    on_node(|| {
        node::install();
        let users = [
            user("uid=ann", "ann", 10_001, "gecos: A (x) * \\\n"),
            user("uid=bob", "bob", 10_002, "gecos: a=b\ndescription;lang-pl: x\n"),
            user("uid=joe", "joe", 10_003, "description: Józef\n"),
        ];
        let slapd = Slapd::start(&[TREE, &users.concat()].concat(), "");
        let (mut accepted, mut differences) = (0, Vec::new());
        for filter in FILTERS.lines() {
            let search =
                "ldapsearch -xLLL -H $uri -s one -b ou=users,dc=example,dc=local \"$filter\" uid";
            let ran = sh(search).envs([("uri", &*slapd.uri), ("filter", filter)]).run();
            let theirs: Vec<_> =
                ran.stdout.lines().filter_map(|it| it.strip_prefix("uid: ")).collect();
            let theirs = (ran.code == Some(0)).then(|| theirs.join(" "));
            accepted += usize::from(theirs.is_some());

            configure(
                &Slapd::config(&slapd.uri),
                &format!("maps = passwd\nldap_filter = {filter}"),
            );
            let is_refused = ctl(&["sync"]).run().stderr.contains("not a valid LDAP filter");
            let ours = (!is_refused).then(|| names_synced_anew().join(" "));
            differences.extend((ours != theirs).then(|| format!("{filter}: {ours:?} {theirs:?}")));
        }
        assert!(accepted > 30 && differences.is_empty(), "{accepted} {differences:#?}");
    });
}
