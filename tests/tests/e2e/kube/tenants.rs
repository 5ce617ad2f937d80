//! `bind` and `why`.

use super::*;

/// Each as its namespace, role and subjects.
fn bindings() -> Vec<String> {
    let columns = "N:metadata.namespace,R:roleRef.name,S:subjects[*].name";
    let table =
        sh(&format!("kubectl get rolebindings -A --no-headers -o 'custom-columns={columns}'")).ok();
    let rows = table.lines().filter(|row| row.starts_with("team-"));
    let mut rows = Vec::from_iter(rows.map(|row| Vec::from_iter(row.split_whitespace()).join(" ")));
    rows.sort();
    rows
}

#[test]
#[ignore = "needs root"]
fn bind_keeps_just_its_own_bindings_as_listed_and_why_names_the_first_broken_link() {
    on_kube_node!({
        write_maps();
        let _cluster = Cluster::start();
        create_namespaces_and_role();
        sh("kubectl -n team-b create rolebinding theirs --clusterrole=tenant --group=team-b").ok();
        let (theirs, of_a) = ("team-b tenant team-b", tenant("team-a", "team-a", "tenant"));
        let listed = format!(
            "\u{feff}prefix = 'dir:'\n{of_a}{}kind = 'Role'\n",
            tenant("team-b", "typo", "tenant")
        );
        let listed = listed.replace('\n', "\r\n");
        let ran = bind(&listed, "--dry-run");
        assert_eq!(
            (ran.stdout.matches("would create").count(), bindings()),
            (2, vec![theirs.into()])
        );
        for warning in [
            "tenants.toml:6: the cache has no group typo",
            "tenants.toml:6: there is no Role tenant",
        ] {
            assert!(ran.code == Some(0) && ran.stderr.contains(warning), "{ran:?}");
        }
        assert_eq!(bind(&listed, "").code, Some(0));
        let made = ["team-a tenant dir:team-a", "team-b tenant dir:typo", theirs];
        assert_eq!(bindings(), made);
        assert!(bind(&listed, "").stdout.contains("nothing to change"));
        let ours = "$(kubectl -n team-a get rolebindings -l app.kubernetes.io/managed-by=nsscache-kube -o name)";
        sh(&format!("kubectl -n team-a set subject {ours} --user=intruder")).ok();
        assert_eq!(bind(&listed, "").code, Some(0));
        for (text, cause) in [
            ("", "has no [[tenant]]"),
            (&*of_a, "the file gives no `prefix`"),
            (&format!("prefix = 'system:'\n{of_a}"), ":1: the prefix"),
            (&format!("\n{}", tenant("Team A", "g", "r")), ":2: \"Team A\" is no namespace"),
            (&format!("{of_a}rol = 'x'"), ":5: unknown field `rol`"),
            (&"#".repeat(2 << 20), "limit of 1 MiB"),
        ] {
            assert_fails(&bind(text, ""), cause);
        }
        assert_eq!(bindings(), made);

        // A binding that cannot be made holds up no other, and no removal.
        let others = tenant("nowhere", "lab", "tenant") + &tenant("team-a", "team-b", "missing");
        let ran = bind(&format!("prefix = 'dir:'\n{others}{of_a}"), "");
        assert_fails(&ran, "could not create nowhere/");
        assert_eq!(bindings(), ["team-a missing dir:team-b", made[0], theirs]);

        let issuer =
            "[[issuer]]\nurl = 'https://sso'\naudiences = ['k']\nclaim = 'sub'\nprefix = 'dir:'";
        write_policy(&format!("login = [{{user = 'cy', allow = false}}]\n{issuer}"));
        let why = |words: &str| sh(&format!("nsscache-kube why {words} {FROM_FOLDER}")).run();
        for words in ["ann list cm -n team-a", "dir:ann create pods/exec -n team-a"] {
            let ran = why(words);
            assert!(
                ran.code == Some(0) && ran.stdout.contains("allowed by RoleBinding"),
                "{ran:?}"
            );
            assert!(ran.stdout.contains("ok    groups    dir:lab, dir:team-a\n"), "{ran:?}");
        }
        for (words, link, said) in [
            ("zed list pods -n team-a", "cache", "check the spelling"),
            ("eve list pods -n team-a", "enabled", "enable her account"),
            ("cy list pods -n team-a", "policy", "[[login]] rule"),
            ("ann list podz -n team-a", "resource", "kubectl api-resources"),
            ("ann list pods -n team-b", "bindings", "list a group of hers as a [[tenant]]"),
            ("bob list pods -n team-b", "bindings", "names team-b, and has to name dir:team-b"),
            ("bob list pods -n team-a", "bindings", "ClusterRole missing, which does not exist"),
            ("ann list deployments.apps -n team-a", "verdict", "add that to one of those roles"),
            ("ann list nodes -n team-a", "verdict", "ClusterRoleBinding"),
        ] {
            let ran = why(words);
            assert_fails(&ran, &format!("\nFAIL  {link} "));
            assert!(
                ran.stdout.contains(said) && ran.stdout.matches("FAIL").count() == 1,
                "{ran:?}"
            );
        }

        sh(&format!("kubectl -n team-a label {ours} app.kubernetes.io/managed-by-")).ok();
        assert_fails(&bind(&of_a, FROM_FOLDER), "lacks our label");
        let last = format!("prefix = 'dir:'\n{}", tenant("team-b", "lab", "tenant"));
        assert_eq!((bind(&last, "").code, bindings().len()), (Some(0), 4));
        assert_eq!((bind("tenant = []", "").code, bindings().len()), (Some(0), 3));
    });
}

#[test]
#[ignore = "needs root"]
fn bind_makes_namespaces_and_wider_bindings_prints_them_and_deletes_no_namespace() {
    on_kube_node!({
        write_maps();
        let _cluster = Cluster::start();
        create_namespaces_and_role();
        let listed = "prefix = 'dir:'\ntenant = [
            {namespace = 'team-new', create_namespace = true, group = 'lab', role = 'tenant'},
            {namespace = 'team-new', service_account = 'ci', role = 'tenant'},
            {cluster_wide = true, service_account = 'team-a/audit', role = 'tenant'},
        ]";
        let may = |who: &str, namespace: &str| {
            sh(&format!(
                "kubectl auth can-i list pods -n {namespace} --as system:serviceaccount:{who}"
            ))
            .run()
            .code
                == Some(0)
        };
        let rights = || {
            [
                may("team-new:ci", "team-new"),
                may("team-new:ci", "team-b"),
                may("team-a:audit", "team-b"),
            ]
        };
        assert!(bind(listed, "--dry-run").stdout.contains("would create the namespace team-new"));
        let printed = bind(listed, "--yaml --kubeconfig /nowhere").stdout;
        assert_eq!(
            (rights(), sh("kubectl get namespace team-new").run().code),
            ([false; 3], Some(1))
        );
        let ran = bind(listed, "");
        assert_eq!((ran.code, &*ran.stderr), (Some(0), ""));
        wait_until("the bindings count", || rights() == [true, false, true]);

        assert_eq!(bind("tenant = []", "").stdout.matches("removed").count(), 3);
        assert_eq!(sh("kubectl get namespace team-new -o jsonpath={.status.phase}").ok(), "Active");
        sh("printf %s \"$yaml\" | kubectl apply -f -").env("yaml", printed).ok();
        assert!(bind(listed, "").stdout.contains("nothing to change"));
        for (entry, cause) in [
            ("group = 'lab'", "either `namespace` or `cluster_wide"),
            ("namespace = 'a'", "either `group` or `service_account`"),
            ("cluster_wide = true, service_account = 'ci'", "NAMESPACE/NAME"),
            ("cluster_wide = true, group = 'lab', kind = 'Role'", "takes a ClusterRole"),
        ] {
            assert_fails(&bind(&format!("tenant = [{{role = 'r', {entry}}}]"), ""), cause);
        }
    });
}
