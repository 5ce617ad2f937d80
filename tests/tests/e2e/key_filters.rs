//! The conditions of `nsscache-authkeys`, against real keys and ssh-keygen's fingerprints.

use rig::ssh::KeyPair;
use rig::{Run, Site};

#[test]
fn conditions_keep_the_lines_they_should() {
    let (ed25519, rsa, authority) =
        (KeyPair::new("laptop"), KeyPair::of_type("rsa", "desk"), KeyPair::new("ca"));
    let lines = [
        ('e', ed25519.line()),
        ('o', format!(r#"command="a ssh-rsa AAAA \" b",no-pty {}"#, ed25519.line())),
        ('r', rsa.line().replace("ssh-rsa", "rsa-sha2-512")),
        ('c', format!("Cert-Authority {}", authority.line())),
        ('u', "ssh-future AAAAZnV0dXJl new laptop".into()),
        ('x', "not a key".into()),
    ];
    let site = Site::with(&[(
        "sshkey",
        lines.iter().map(|(_, line)| format!("ann:{line}\n")).collect::<String>(),
    )]);
    let kept = |arguments: &[&str]| -> String {
        let letter = |printed| lines.iter().find(|(_, line)| line == printed).unwrap().0;
        site.authkeys(arguments).arg("ann").ok().lines().map(letter).collect()
    };
    let (sha256, md5) = (ed25519.fingerprint("sha256"), rsa.fingerprint("md5"));
    assert_eq!(kept(&[]), "eorcux");
    // The conditions, the lines that they keep, and those that they keep under --strict.
    let cases: [(&[&str], &str, &str); 14] = [
        (&["--key-type", "ssh-ed25519"], "eocux", "eoc"),
        (&["--key-type", "ssh-rsa"], "rcux", "rc"),
        (&["--key-type", "ssh-future", "--key-blob", "AAAAZnV0dXJl"], "cux", "cu"),
        (&["--key-blob", &rsa.blob()], "rcux", "rc"),
        (&["--key-blob", &rsa.blob(), "--key-type", "ssh-ed25519"], "cux", "c"),
        (&["--key-fingerprint", &sha256], "eocux", "eoc"),
        (&["--key-fp", &format!("{sha256}=")], "eocux", "eoc"),
        (&["--key-fp", &md5], "rcux", "rc"),
        (&["--key-fp", &md5["MD5:".len()..]], "rcux", "rc"),
        (&["--key-fp", "SHA512:unchecked"], "eorcux", "c"),
        (&["--key-comment-re", "lap.op$"], "eoux", "eou"),
        (&["--key-options-re", r"\bno-pty"], "ox", "o"),
        (&["--key-options-re", "^$"], "erux", "eru"),
        (&["--key-fp", &sha256, "--key-options-re", "^$"], "eux", "e"),
    ];
    for (conditions, lenient, strict) in cases {
        assert_eq!(kept(conditions), lenient, "{conditions:?}");
        assert_eq!(kept(&[conditions, &["--strict"]].concat()), strict, "{conditions:?} --strict");
    }
}
