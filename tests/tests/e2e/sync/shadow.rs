//! Nobody is locked out by what her shadow line lacks, or by a zero in it.

use rig::node::on_node;

use super::logins::Logins;
use super::*;

#[test]
#[ignore = "needs root"]
fn every_user_has_a_line_and_zeros_mean_what_the_site_says() {
    on_node(|| {
        let slapd = serve(&lab(&[]));
        let logins = Logins::start("lab");
        let users = [
            ("plain", ""),
            ("nomax", "shadowLastChange: 100\nshadowMax: 0\nshadowInactive: 0\n"),
            ("zero", "shadowExpire: 0\n"),
            ("aged", "shadowLastChange: 100\nshadowMax: 90\nshadowInactive: 1\n"),
            ("ended", "shadowExpire: 100\n"),
        ];
        for (uid, (name, fields)) in (30_000..).zip(users) {
            let class = if fields.is_empty() { "" } else { "objectClass: shadowAccount\n" };
            let more = format!("{fields}sshPublicKey: {}\n", logins.key.line());
            slapd.modify(&user(&format!("uid={name}"), name, uid, &more).replacen(
                "objectClass",
                &format!("{class}objectClass"),
                1,
            ));
        }
        let config = "[shadow]\nldap_filter = (objectClass=shadowAccount)\n".to_owned()
            + &Slapd::config(&slapd.uri);
        let who_gets_in =
            || users.map(|(name, _)| logins.run(name, "id -un").unwrap_or_default()).concat();

        configure(&config, "");
        let warned = sync();
        assert!(
            warned.contains("set shadow_expire_zero_is_never: 1 user: user \"zero\""),
            "{warned}"
        );
        assert_eq!(who_gets_in(), "plain\nnomax\n");
        configure(&config, "shadow_expire_zero_is_never = yes\nshadow_ageing = no");
        assert_eq!(sync(), "");
        assert_eq!(who_gets_in(), "plain\nnomax\nzero\naged\n");
    });
}
