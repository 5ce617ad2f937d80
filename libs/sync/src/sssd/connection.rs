//! Where a domain's servers are, how to bind, and what checks a password.

use std::path::Path;

use anyhow::Result;

use super::domain::{Domain, Provider};
use super::output::Output;

const KEYTAB: &str = "/etc/krb5.keytab";

/// `files` gets the bind password.
pub fn carry_over(domain: &mut Domain<'_>, folder: &Path, files: &mut Vec<Output>) -> Result<()> {
    servers(domain);
    let is_joined = domain.provider != Provider::Ldap;
    match domain.word("ldap_sasl_mech", if is_joined { "gssapi" } else { "" }).as_str() {
        "" => simple_bind(domain, folder, files),
        "external" => sasl(domain, "external"),
        "gssapi" | "gss-spnego" => {
            sasl(domain, "gssapi");
            let own = domain.get("krb5_keytab").filter(|_| is_joined);
            domain
                .set("ldap_krb5_keytab", domain.get("ldap_krb5_keytab").or(own).unwrap_or(KEYTAB));
            // SSSD takes a bare host name for a hint, and looks for the machine's key as we do.
            match domain.get("ldap_sasl_authid") {
                Some(name) if !is_joined || name.contains(['@', '$', '/']) => {
                    domain.set("ldap_krb5_principal", name)
                }
                _ => {}
            }
        }
        _ => domain.leave_out("ldap_sasl_mech", "only GSSAPI and EXTERNAL are supported"),
    }
    if domain.switch("ldap_id_use_start_tls", false)? {
        domain.set("ldap_tls_starttls", "true");
    }
    domain.copy(&[
        ("ldap_tls_reqcert", "ldap_tls_require_cert"),
        ("ldap_tls_cacert", "ldap_tls_cacertfile"),
        ("ldap_tls_cacertdir", "ldap_tls_cacertdir"),
        ("ldap_tls_cert", "ldap_tls_certfile"),
        ("ldap_tls_key", "ldap_tls_keyfile"),
    ]);
    passwords(domain, is_joined);
    Ok(())
}

fn servers(domain: &mut Domain<'_>) {
    let [first, backup] = match domain.provider {
        Provider::Ad => ["ad_server", "ad_backup_server"],
        Provider::Ipa => ["ipa_server", "ipa_backup_server"],
        Provider::Ldap => ["ldap_uri", "ldap_backup_uri"],
    };
    let uses_ldaps = domain.provider == Provider::Ad && domain.word("ad_use_ldaps", "") == "true";
    let scheme = if uses_ldaps { "ldaps" } else { "ldap" };
    let listed =
        [domain.get(first).unwrap_or("_srv_"), domain.get(backup).unwrap_or_default()].join(",");
    let uri = |it: &str| {
        if it == "_srv_" || it.contains("://") { it.into() } else { format!("{scheme}://{it}") }
    };
    let uris = Vec::from_iter(listed.split([',', ' ']).filter(|it| !it.is_empty()).map(uri));
    domain.set("ldap_uri", uris.join(" "));
    if uris.iter().any(|it| it == "_srv_") {
        domain
            .set("ldap_discovery_domain", domain.word("dns_discovery_domain", &domain.dns_name()));
        domain.copy(&[("ad_site", "ldap_site")]);
        domain.settings.extend(uses_ldaps.then(|| ("ldap_tls_starttls", "true".into())));
    }
}

fn sasl(domain: &mut Domain<'_>, mechanism: &str) {
    domain.set("ldap_use_sasl", "true");
    domain.set("ldap_sasl_mech", mechanism);
}

fn simple_bind(domain: &mut Domain<'_>, folder: &Path, files: &mut Vec<Output>) {
    let Some(dn) = domain.get("ldap_default_bind_dn") else { return };
    let path = folder.join(format!("{}.secret", domain.name));
    domain.set("ldap_bind_dn", dn);
    domain.set("ldap_bind_password_file", path.display().to_string());
    match (
        domain.word("ldap_default_authtok_type", "password") == "password",
        domain.get("ldap_default_authtok"),
    ) {
        (true, Some(secret)) => {
            files.push(Output { path, text: format!("{secret}\n"), is_secret: true })
        }
        _ => domain.leave_out(
            "ldap_default_authtok",
            &format!("write the plain password into {}", path.display()),
        ),
    }
}

fn passwords(domain: &mut Domain<'_>, is_joined: bool) {
    match domain.word("auth_provider", if is_joined { "krb5" } else { "ldap" }).as_str() {
        "ad" | "ipa" | "krb5" if has_other_principals(domain) => {
            domain.leave_out("auth_provider", "a login name is not her principal, so no password will pass; see `passwords = ldap`");
        }
        "ad" | "ipa" | "krb5" => {
            domain.set("passwords", "kerberos");
            let realm = domain.get("krb5_realm").map(String::from);
            domain.settings.extend(
                realm
                    .or(is_joined.then(|| domain.dns_name().to_uppercase()))
                    .map(|it| ("passwords_realm", it)),
            );
            if !is_joined || domain.get("krb5_keytab").is_some_and(|it| it != KEYTAB) {
                domain.leave_out(
                    "krb5_validate",
                    &format!("a password passes only where {KEYTAB} has a host/ key"),
                );
            }
        }
        "ldap" => {
            domain.set("passwords", "ldap");
            if ["never", "allow"].contains(&domain.word("ldap_tls_reqcert", "").as_str()) {
                domain.leave_out(
                    "ldap_tls_reqcert",
                    "no password passes until the server's certificate is verified",
                );
            }
        }
        "none" => {}
        _ => domain.leave_out("auth_provider", "no password will pass"),
    }
}

fn has_other_principals(domain: &Domain<'_>) -> bool {
    let is_ad = domain.provider == Provider::Ad || domain.word("ldap_schema", "") == "ad";
    let usual = [
        ("ldap_user_name", if is_ad { "samaccountname" } else { "uid" }),
        ("ldap_user_principal", if is_ad { "userprincipalname" } else { "krbprincipalname" }),
        ("krb5_map_user", ""),
    ];
    usual.iter().any(|(key, usual)| domain.word(key, usual) != *usual)
}
