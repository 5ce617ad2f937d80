//! Filters as libldap reads them, expressions as Python does, and each site's own attributes.

use std::process::Command;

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

#[test]
#[ignore = "needs root"]
fn an_expression_takes_from_a_name_what_python_takes() {
    on_node(|| {
        node::install();
        let name = r"DOM\józef.k-2 x@Example.org";
        let lab = group("lab", 10_000, "memberUid: DOM\\ann@x\n");
        let slapd = Slapd::start(&[TREE, &user("cn=j", name, 10_001, ""), &lab].concat(), "");
        let mut differences = Vec::new();
        for pattern in [
            r"\\(\w+)",
            r"(?a)\\(\w+)",
            r"\\(?a:\w+)(\w)",
            r"(?a)f\b|\bz",
            r"(?<=\\)[^ ]+(?= )",
            r"(?i)EXAMPLE(?-i:\.org)\Z",
            r"(?i)(?s)example",
            r"\A(?P<domain>[A-Z]{,5})",
            r"\\([\w.-]+)",
            r"[\w\-]+$",
            r"[+--]\d|[a-c-e]",
            r"(\w+)[+--]",
            r"j\u00f3\x7a\145|\U0000006b",
            r"(?x) 2 [ ] (\w) \@  # the letter [ after a blank",
            r"(?x) [#k] ",
            r"(?:(D)|j)(?(1)O|ó)",
            r"(?>\w+)\.(k)",
            r"[A-Z]++",
            r"e{1,}?f{,}",
            r"k{}|k{x}|org",
            r"[a-z]*",
            r"[\x41-\x44-o]+",
        ] {
            let findall = "import re, sys; print(''.join(re.findall(*sys.argv[1:])), end='')";
            let theirs = Command::new("/usr/bin/python3")
                .args(["-Xutf8", "-c", findall, pattern, name])
                .ok();
            configure(&Slapd::config(&slapd.uri), &format!("ldap_uidregex = {pattern}"));
            let _ = fs::remove_dir_all("/etc/nsscache");
            let ran = ctl(&["sync"]).run();
            if ran.code != Some(0) || !text("passwd").starts_with(&format!("{theirs}:")) {
                differences.push(format!("{pattern}: not {theirs}: {}", ran.stderr));
            }
        }
        assert!(differences.is_empty(), "{differences:#?}");

        configure(
            &Slapd::config(&slapd.uri),
            "ldap_uidregex = \\\\(\\w+)\nldap_groupregex = (\\w+)@",
        );
        assert_eq!(names_synced_anew(), ["józef"]);
        assert_eq!(text("group"), "lab:*:10000:ann\n");
        configure(&Slapd::config(&slapd.uri), "ldap_uidregex = (a");
        assert_fails_at_once("ldap_uidregex: not a regular expression");
    });
}

#[test]
#[ignore = "needs root"]
fn keys_are_found_under_their_usual_names_and_any_attribute_under_another() {
    on_node(|| {
        node::install();
        let usual = ["sshPublicKey", "ipaSshPubKey", "nsSshPublicKey", "altSecurityIdentities"];
        let define =
            |(n, name)| format!("attributetype ( 1.3.6.1.4.1.32473.{n} NAME '{name}' SUP name )\n");
        let schema: String = usual.iter().enumerate().skip(1).map(define).collect();
        let key = KeyPair::new("k").line();
        let holder = |(n, attribute): (u32, &str)| {
            user(
                &format!("uid=u{n}"),
                &format!("u{n}"),
                10_000 + n,
                &format!("{attribute}: {key}\n"),
            )
        };
        let renamed = format!(
            "sn: ann\nemployeeNumber: 20001\ndepartmentNumber: 20000\ntitle: Dr Ann\nl: /srv/ann\n\
             st: /bin/zsh\nroomNumber: 90\ncarLicense: {{CRYPT}}$6$h\ndescription: {key}\n"
        );
        let ldif = [
            TREE,
            &(0..).zip(usual).map(holder).collect::<String>(),
            &user("uid=a", "a", 10_010, &format!("{renamed}altSecurityIdentities: Kerberos:a@B\n")),
            &user("uid=off", "off", 10_011, &format!("employeeType: TRUE\ndescription: {key}\n")),
            &group("g", 10_000, "ou: lab\ndepartmentNumber: 20000\nsn: ann\nsn: u0\n"),
        ];
        let slapd = Slapd::start(&ldif.concat(), &schema);
        let keys_of = |name: &str| sh(&format!("nsscache-authkeys {name}")).ok();

        configure(&Slapd::config(&slapd.uri), "");
        assert_eq!(sync(), "");
        assert_eq!(["u0", "u1", "u2", "u3"].map(keys_of), [(); 4].map(|()| format!("{key}\n")));
        assert_eq!(keys_of("a"), "");

        let renames = "uid = sn, uid\nuidNumber = employeeNumber uidNumber\ncn = ou, cn
            gidNumber = departmentNumber, gidNumber\ngecos = title\nhomeDirectory = l, homeDirectory
            loginShell = ST\nshadowMax = roomNumber\nuserPassword = carLicense\nmemberUid = sn
            sshPublicKey = description, ipaSshPubKey\nnsAccountLock = employeeType";
        let renames: String =
            renames.lines().map(|it| format!("ldap_attr_{}\n", it.trim())).collect();
        // An empty value must not undo the name of a lock.
        let config =
            format!("[passwd]\nldap_attr_nsAccountLock =\n{}{renames}", Slapd::config(&slapd.uri));
        configure(&config, "");
        fs::remove_dir_all("/etc/nsscache").unwrap();
        assert_eq!(sync(), "");
        assert_eq!(
            sh("getent passwd ann u0; getent shadow ann; getent group lab").ok(),
            "ann:x:20001:20000:Dr Ann:/srv/ann:/bin/zsh\nu0:x:10000:10000::/home/u:\n\
             ann:$6$h:::90::::\nlab:*:20000:ann,u0\n"
        );
        assert_eq!(["ann", "u1", "u0", "off"].map(|it| keys_of(it).lines().count()), [1, 1, 0, 0]);
        configure(&config, "ldap_attr_gecos = (cn)");
        assert_fails_at_once("ldap_attr_gecos: not a list of attributes");
    });
}
