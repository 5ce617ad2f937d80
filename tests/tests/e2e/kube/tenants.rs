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
