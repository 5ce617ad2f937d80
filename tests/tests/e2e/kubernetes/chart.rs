//! The chart and the pod snippets, from the directory to an ssh login.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::thread;

use rig::pod::Pod;
use rig::scim::{self, ScimServer};
use rig::slapd::{ADMIN, PASSWORD, SUFFIX, SYNCPROV, Slapd, TREE};
use rig::ssh::{KeyPair, Sshd};
use serde_json::json;

use super::*;
use crate::machine::JDOE_ID;
use crate::sync::{group, user};

/// As much of sudo's as one role needs.
const SUDO_SCHEMA: &str = "\
attributetype ( 1.1.17.1 NAME 'sudoUser' SUP name )
attributetype ( 1.1.17.2 NAME 'sudoHost' SUP name )
attributetype ( 1.1.17.3 NAME 'sudoCommand' SUP name )
objectclass ( 1.1.17.4 NAME 'sudoRole' MUST ( cn $ sudoUser $ sudoHost $ sudoCommand ) )
";

/// A directory that only its admin may read, and values for it.
pub fn start_directory(key: &KeyPair, more: &str) -> (Slapd, String) {
    let jdoe = user("uid=jdoe", "jdoe", 10_001, &format!("sshPublicKey: {}\n", key.line()));
    let ldif = format!("{TREE}{jdoe}{}{more}", group("slurm-users", 10_000, ""));
    let settings = format!("{SUDO_SCHEMA}sizelimit unlimited\naccess to * by * none\n{SYNCPROV}");
    let slapd = Slapd::start(&ldif, &settings);
    let values = format!(
        "credentials: {{ldapPassword: '{PASSWORD}'}}
nsscacheConfig:
  default: {{ldap_uri: '{}', ldap_base: '{SUFFIX}', ldap_scope: sub, ldap_bind_dn: '{ADMIN}'}}\n",
        slapd.uri
    );
    (slapd, values)
}

pub fn replace_key(slapd: &Slapd, key: &KeyPair) {
    slapd.modify(&format!(
        "dn: uid=jdoe,ou=users,{SUFFIX}\nchangetype: modify\nreplace: sshPublicKey\nsshPublicKey: {}\n",
        key.line()
    ));
}

pub fn assert_shadow_is_roots_alone() {
    let readable = "setpriv --reuid 10001 --regid 10000 --clear-groups find -L /etc/nsscache/shadow* -readable";
    assert_eq!(sh(readable).ok(), "");
    assert_eq!(sh("getent shadow jdoe").ok(), "jdoe:*:::::::\n");
}

#[test]
#[ignore = "needs root"]
fn every_form_of_the_chart_passes_a_server_side_dry_run() {
    on_cluster!(|cluster| {
        let policy = "pod-security.kubernetes.io";
        sh(&format!("kubectl label namespace {} {policy}/warn=restricted", cluster::NAMESPACE))
            .ok();
        let placed = "tolerations: [{key: lock, operator: Exists}]
affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {}}]}}
resources: {limits: {memory: 2Gi}}\nnodeSelector: {pool: cpu}\npriorityClassName: high\nimagePullSecrets: [{name: pull}]
extraEnv: [{name: SSL_CERT_FILE, value: /ca/ca.crt}]\npodAnnotations: {a: b}
extraVolumes: [{name: ca, configMap: {name: ca}}]\nextraVolumeMounts: [{name: ca, mountPath: /ca}]\n";
        for kind in ["Deployment", "CronJob"] {
            for more in [
                "",
                "parts: 16\nexistingSecret: own",
                "credentials: {ldapPassword: t}\nnsscacheConfig: {default: {ldap_bind_dn: a}}",
                placed,
            ] {
                let values = format!("kind: {kind}\nopenldap: {{enabled: true}}\n{more}");
                let script = "printf %s \"$yaml\" | kubectl apply --dry-run=server --warnings-as-errors -f -";
                let created = sh(script).env("yaml", helm("template", &values).ok()).ok();
                assert!(created.contains(&kind.to_lowercase()), "{created}");
            }
        }
        for feed in ["", "keepSecrets: true, existingClaim: own", "storageClassName: fast"] {
            let values = format!(
                "openldap: {{enabled: true}}\nfeed: {{enabled: true, signKeySecret: k, {feed}}}"
            );
            let script =
                "printf %s \"$yaml\" | kubectl apply --dry-run=server --warnings-as-errors -f -";
            let created = sh(script).env("yaml", helm("template", &values).ok()).ok();
            assert_eq!(created.contains("rolebinding"), !created.contains("persistentvolumeclaim"));
        }
        helm("install", &format!("openldap: {{enabled: true}}\n{placed}")).ok();
        let spec = Pod::template(&cluster, "deployment/nsscache-sync");
        assert_eq!(spec["tolerations"][0]["key"], "lock");
        assert!(spec["affinity"]["podAntiAffinity"].is_object());
        assert_eq!(spec["containers"][0]["resources"]["limits"]["memory"], "2Gi");

        for (values, cause) in [
            ("", "ldap_uri"),
            ("kind: Job", "kind"),
            ("openldap: {enabled: true}\nfeed: {enabled: true}", "signKeySecret"),
            ("openldap: {enabled: true}\nfeed: {enabled: true}\nkind: CronJob", "Deployment"),
            ("prefix: A_b", "prefix"),
            ("fetchInterval:", "fetchInterval"),
            ("image: {tag: 1.10}", "tag"),
            ("nsscacheConfig: {DEFAULT: {}}", "DEFAULT"),
            ("nsscacheConfig: {default: {ldap_bind_password: 007}}", "password"),
        ] {
            assert!(helm("template", values).run().stderr.contains(cause), "{values}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn values_reach_the_configuration_as_they_are_written() {
    on_cluster!(|cluster| {
        let values = "sudoGroups: [wheel]
nsscacheConfig:
  default: {ldap_uri: [ldap://a, ldap://b], ldap_offset: 2000000, ldap_ad: false, ldap_rfc2307bis: 0,
            ldap_bind_password: , files_dir: /etc/nsscache, allow_privileged: '500'}
  passwd: {ldap_override_home_dir: /mnt/home/%%u, ldap_filter: (objectClass=user), ldap_base: ou=p}
  shadow:\n";
        helm("install", values).ok();
        let conf = cluster.get("configmap nsscache-sync")["data"]["nsscache.conf"].clone();
        let conf = conf.as_str().unwrap();
        for line in [
            "ldap_uri = ldap://a, ldap://b",
            "ldap_offset = 2000000",
            "ldap_ad = false",
            "ldap_rfc2307bis = 0",
            "files_dir = /var/lib/nsscache",
            "[group]\nallow_privileged = 500, wheel",
            "ldap_override_home_dir = /mnt/home/%%u",
            "[shadow]\nldap_base = ou=p\nldap_filter = (objectClass=user)",
        ] {
            assert!(conf.contains(&format!("\n{line}\n")), "no {line:?} in {conf}");
        }
        assert!(!conf.contains("password"), "{conf}");

        helm("upgrade", &values.replace("password: ,", "password: hunter2,")).ok();
        assert!(!sh("kubectl get configmaps,deployments -o yaml").ok().contains("hunter2"));
        let pod = Pod::of(&cluster, "deployment/nsscache-sync");
        let conf = pod.exec("sync", &["sh", "-c", "cat $NSSCACHE_CONFIG"]).ok();
        assert!(conf.contains("\nldap_bind_password = hunter2\n"), "{conf}");
    });
}

#[test]
#[ignore = "needs root"]
fn users_log_in_through_the_deployment_and_a_secret_for_each_map() {
    on_cluster!(|cluster| {
        let (first, second) = (KeyPair::new("first"), KeyPair::new("second"));
        let (slapd, values) = start_directory(&first, "");
        helm("install", &format!("{values}fetchInterval: 1")).ok();
        let sync = Pod::of(&cluster, "deployment/nsscache-sync");
        assert_eq!(sync.exec("sync", &["sh", "-c", "id -u; ! touch /tmp/x"]).ok(), "65532\n");
        assert!(!sync.is_ready("sync"));
        let _running = sync.start("sync").stdout(Stdio::null()).in_background();
        wait_until("the sync is ready", || sync.is_ready("sync"));

        let may = |what: &str| {
            let account = format!("system:serviceaccount:{}:nsscache-sync", cluster::NAMESPACE);
            sh(&format!("kubectl auth can-i {what} --as {account}")).run().code == Some(0)
        };
        assert!(may("patch secret/slurm-nsscache-sshkey"));
        for what in [
            "create secrets",
            "list secrets",
            "get secret/other",
            "delete secret/slurm-nsscache-sshkey",
        ] {
            assert!(!may(what), "{what}");
        }

        for (role, container) in [("worker", "slurmd"), ("controller", "slurmctld")] {
            let pod = Pod::of(&cluster, &slurm_pods(&cluster, role, container, "secrets"));
            assert_eq!(pod.exec(container, &["id", "jdoe"]).ok(), JDOE_ID);
        }
        let mut login = Pod::of(&cluster, &slurm_pods(&cluster, "login", "sshd", "secrets"));
        login.enter("sshd");
        assert_shadow_is_roots_alone();
        let sshd = Sshd::with_key_command("-- %u");
        assert_eq!(sshd.login("jdoe", &first, "id").as_deref(), Some(JDOE_ID));

        replace_key(&slapd, &second);
        wait_until("the new key has come", || {
            login.refresh(|_| true);
            sshd.login("jdoe", &second, "id").is_some()
        });
        assert_eq!(sshd.login("jdoe", &first, "id"), None);

        drop(slapd);
        wait_until("the probe fails", || !sync.is_ready("sync"));
        login.refresh(|_| true);
        assert!(sshd.login("jdoe", &second, "id").is_some());
    });
}

#[test]
#[ignore = "needs root"]
fn users_log_in_through_the_cron_job_and_parts_that_come_late_and_out_of_order() {
    on_cluster!(|cluster| {
        let (first, second) = (KeyPair::new("first"), KeyPair::new("second"));
        let key = format!("sshPublicKey: {} {}\n", KeyPair::new("").line(), "x".repeat(700));
        let crowd =
            (0..1500).map(|n| user(&format!("uid=u{n}"), &format!("u{n}"), 20_000 + n, &key));
        let (slapd, values) = start_directory(&first, &crowd.collect::<String>());
        let job = || Pod::of(&cluster, "cronjob/nsscache-sync").start("sync");
        helm("install", &format!("{values}kind: CronJob")).ok();
        assert_refused(&mut job(), &["slurm-nsscache-sshkey would hold", "--parts"]);
        helm("upgrade", &format!("{values}kind: CronJob\nparts: 3")).ok();

        let workload = slurm_pods(&cluster, "login", "sshd", "parts");
        let patch = "spec: {template: {spec: {securityContext: {fsGroup: 10000}}}}";
        sh(&format!("kubectl patch {workload} -p '{patch}'")).ok();
        let mut login = Pod::of(&cluster, &workload);
        assert_eq!(job().run().stderr, "");
        for late in ["part-2", "part-0", "part-1"] {
            assert_eq!(login.start("nsscache-first").run().code, Some(1));
            assert_eq!(login.volume("nsscache").read_dir().unwrap().count(), 0);
            login.refresh(|name| name.ends_with(late));
        }
        assert_eq!(login.start("nsscache-first").run().code, Some(0));
        let log = fs::File::create("/run/sidecar.log").unwrap();
        let _sidecar = login.start("nsscache").stdout(Stdio::null()).stderr(log).in_background();

        assert_eq!(login.container("sshd")["volumeMounts"].as_array().unwrap().len(), 1);
        login.enter("sshd");
        assert_eq!(sh("find /etc/nsscache ! -user root -o -perm /022").ok(), "");
        assert_shadow_is_roots_alone();
        let indexes_are_current = || ctl(&["status"]).ok().matches(" current ").count() == 7;
        assert!(indexes_are_current());
        assert_eq!(sh("id jdoe").ok(), JDOE_ID);
        let sshd = Sshd::with_key_command("-- %u");

        replace_key(&slapd, &second);
        job().ok();
        for (late, awaited) in [("part-1", "part-1 is of"), ("part-0", "part-2 is of")] {
            login.refresh(|name| name.ends_with(late));
            wait_until(awaited, || {
                fs::read_to_string("/run/sidecar.log").unwrap().contains(awaited)
            });
            assert_eq!(sshd.login("jdoe", &first, "id").as_deref(), Some(JDOE_ID));
            assert_eq!(sshd.login("jdoe", &second, "id"), None);
        }
        login.refresh(|_| true);
        wait_until("the new key has come", || sshd.login("jdoe", &second, "id").is_some());
        assert_eq!(sshd.login("jdoe", &first, "id"), None);
        wait_until("the new generation is indexed", indexes_are_current);

        for (role, container) in [("worker", "slurmd"), ("controller", "slurmctld")] {
            let pod = Pod::of(&cluster, &slurm_pods(&cluster, role, container, "parts"));
            pod.start("nsscache-first").ok();
            assert!(pod.exec(container, &["id", "u1499"]).ok().starts_with("uid=21499"));
        }

        // With fewer parts or none, the role no longer names them all.
        crate::sync::delete(&slapd, 0..1500);
        for parts in [2, 0] {
            helm("upgrade", &format!("{values}kind: CronJob\nparts: {parts}")).ok();
            assert_refused(&mut job(), &["passwd would lose 1500 of its 1501"]);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn the_evaluation_directory_needs_no_other_value() {
    on_cluster!(|cluster| {
        let key = KeyPair::new("it's: mine");
        let values =
            format!("kind: CronJob\nopenldap: {{enabled: true, sshPublicKey: \"{}\"}}", key.line());
        helm("install", &values).ok();
        let directory = Pod::of(&cluster, "deployment/nsscache-sync-ldap");
        let _slapd = directory.start("openldap").in_background();
        let port = directory.container("openldap")["ports"][0]["containerPort"].to_string();
        wait_until("slapd listens", || TcpStream::connect(format!("127.0.0.1:{port}")).is_ok());
        imitate_service(&cluster, "nsscache-sync-ldap", port);

        Pod::of(&cluster, "cronjob/nsscache-sync").start("sync").ok();
        Pod::of(&cluster, &slurm_pods(&cluster, "login", "sshd", "secrets")).enter("sshd");
        assert_eq!(Sshd::with_key_command("").login("jdoe", &key, "id").as_deref(), Some(JDOE_ID));
    });
}

#[test]
#[ignore = "needs root"]
fn a_scim_token_comes_from_the_existing_secret_and_follows_its_rotation() {
    scim::packages();
    on_cluster!(|cluster| {
        let server = ScimServer::start();
        let jdoe = server.create("User", json!({"userName": "jdoe", "externalId": "10001"}));
        server.create(
            "Group",
            json!({"displayName": "lab", "externalId": "10002", "members": [{"value": jdoe}]}),
        );
        let set_token = |token: &str| {
            cluster.apply(&format!(
                "apiVersion: v1\nkind: Secret\nmetadata: {{name: scim}}\nstringData: {{nsscache-scim-auth-token: {token}}}"
            ))
        };
        set_token("expired");
        let values = format!(
            "kind: CronJob\nexistingSecret: scim
nsscacheConfig:
  default:
    source: scim
    scim_base_url: {}
    scim_users_parameters: filter=userName sw \"j\"&count=5
  passwd: {{scim_path_uid: externalId}}
  group: {{scim_path_gid: externalId}}
  sshkey: {{scim_path_ssh_keys: entitlements}}",
            scim::URL
        );
        helm("install", &values).ok();
        let mut job = Pod::of(&cluster, "cronjob/nsscache-sync");
        assert_refused(&mut job.start("sync"), &["refused the token"]);
        set_token(scim::TOKEN);
        job.refresh(|_| true);
        job.start("sync").ok();
        assert_eq!(cluster.secrets()["slurm-nsscache-group"]["group.cache"], b"lab:x:10002:jdoe\n");
    });
}

/// Gives the Service a host name, and forwards its port.
pub fn imitate_service(cluster: &Cluster, name: &str, target_port: String) {
    sh(&format!("echo 127.0.0.1 {name} >>/etc/hosts")).ok();
    let port = &cluster.get(&format!("service {name}"))["spec"]["ports"][0]["port"];
    let listener = TcpListener::bind(format!("127.0.0.1:{port}")).unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(format!("127.0.0.1:{target_port}")).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
}
