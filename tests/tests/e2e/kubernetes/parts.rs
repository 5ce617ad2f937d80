//! `publish --parts`.

use super::stepped::Stepped;
use super::*;

#[test]
#[ignore = "needs root"]
fn maps_beyond_the_limit_go_in_as_many_parts_as_the_error_asks_for() {
    on_cluster!(|cluster| {
        // As with one RSA-4096 key each.
        let site = directory('a', 5000, 716);
        assert_refused(&mut publish(&cluster, &site, ""), &["--parts N, with N from 3 "]);
        assert_refused(&mut publish(&cluster, &site, "--parts 2"), &["need at least 3 parts"]);
        let ran = publish(&cluster, &site, "--parts 3").run();
        assert!(ran.code == Some(0) && ran.stderr.contains("raise --parts"), "{ran:?}");
        let keys = |(name, data): (String, BTreeMap<_, _>)| (name, data.into_keys().collect());
        let expected = [0, 1, 2].map(|n| (format!("p-part-{n}"), vec![format!("part-{n}")]));
        assert_eq!(Vec::from_iter(cluster.secrets().into_iter().map(keys)), expected);
        assert!(in_pods(&cluster) == texts(&site));

        let reader = account("reader", &["--verb get"]);
        assert_eq!(
            publish_as(&cluster, &reader, &site, "--parts 3").ok().matches("unchanged").count(),
            3
        );
        assert_eq!(publish(&cluster, &site, "--parts 5").run().stderr, "");
        assert!(in_pods(&cluster) == texts(&site));

        // The parts beyond the new count stay behind, and are passed over.
        site.write("group", "lab:*:10000:\n");
        publish(&cluster, &site, "--parts 4").ok();
        assert!(cluster.secrets().len() == 5 && in_pods(&cluster) == texts(&site));

        // Each trial passes this quota, but the second new Secret does not.
        let before = texts(&site);
        sh("kubectl create quota few --hard secrets=6
            kubectl patch quota few --subresource status -p 'status: {hard: {secrets: 6}, used: {secrets: 5}}'")
        .ok();
        assert!(publish(&cluster, &site, "--parts 7").run().stderr.contains("exceeded quota"));
        assert!(in_pods(&cluster) == before);

        fs::remove_file(site.text("sshkey")).unwrap();
        assert_held(
            &cluster,
            &mut publish(&cluster, &site, "--parts 4"),
            &["sshkey would lose 5000"],
        );
    });
}

#[test]
#[ignore = "needs root"]
fn after_a_publisher_has_died_half_way_the_guard_holds_and_the_next_run_mends_it() {
    on_cluster!(|cluster| {
        let [old, new, few] = [100, 101, 50].map(|users| directory('a', users, 40));
        publish(&cluster, &old, "--parts 3").ok();
        let mut publisher = Stepped::start(&cluster, &new, "--parts 3");
        while in_pods(&cluster) == texts(&old) {
            assert!(publisher.step());
        }
        drop(publisher);
        assert!(in_pods(&cluster).is_empty());

        let causes = ["make no whole", "passwd would lose 51 of its 101"];
        assert_refused(&mut publish(&cluster, &few, "--parts 3"), &causes);
        publish(&cluster, &new, "--parts 3").ok();
        assert_eq!(in_pods(&cluster), texts(&new));
    });
}

#[test]
#[ignore = "needs root"]
fn parts_carry_every_map() {
    on_cluster!(|cluster| {
        let (site, parts, pod) = (directory('a', 10, 40), Site::empty(), Site::empty());
        let more = [
            ("netgroup", "ops (-,a0,)\n"),
            ("automount", "master\t/data\tauto.data\ndata\tset\t-ro one:/set\n"),
            ("sudoers", "a0 ALL = ALL # sudoRole all\n"),
            ("subuid", "a0:2147483648:65536\n"),
            ("subgid", "a0:2147483648:65536\n"),
            ("origin", "a0:guests\n"),
        ];
        more.iter().for_each(|(map, text)| site.write(map, text));
        publish(&cluster, &site, "--parts 2").ok();
        for (name, content) in cluster.secrets().into_values().flatten() {
            fs::write(parts.folder.join(name), content).unwrap();
        }
        ctl(&["watch", "--once", "--from"]).arg(&parts.folder).arg("--dir").arg(&pod.folder).ok();
        for (map, text) in more {
            assert_eq!(fs::read_to_string(pod.text(map)).unwrap(), text);
        }
        assert_eq!(
            fs::read_to_string(pod.folder.join("auto.data.cache")).unwrap(),
            "set -ro one:/set\n"
        );
    });
}
