//! SSSD's templates for homes.

use anyhow::{Result, ensure};

use super::names::Naming;
use crate::config::{ASSIGN_IDS, Settings};
use crate::source::directory::User;
use crate::source::id_mapping::IdMapping;

const CODES: &str = "uUdfloPhH%";

pub struct Templates<'a> {
    for_all: Option<&'a str>,
    for_the_homeless: Option<&'a str>,
}

impl<'a> Templates<'a> {
    pub fn read(settings: &Settings<'a>) -> Result<Self> {
        let template = |key| {
            let mut letters = settings.get(key).unwrap_or_default().chars();
            while letters.any(|it| it == '%') {
                let is_known = letters.next().is_some_and(|it| CODES.contains(it));
                ensure!(
                    is_known,
                    "{}: each % takes one of the letters {CODES}",
                    settings.place(key)
                );
            }
            Ok(settings.get(key))
        };
        let default =
            (IdMapping::read(settings)? == Some(IdMapping::Sssd)).then_some("/home/%d/%u");
        let has_no_homes = settings.get(ASSIGN_IDS).is_some() || settings.is_of_entra();
        let default = default.or(has_no_homes.then_some("/home/%u"));
        Ok(Self {
            for_all: template("home_override")?,
            for_the_homeless: template("home_fallback")?.or(default),
        })
    }

    /// As in SSSD, a template that lacks a value gives no home.
    pub fn fill_in(&self, naming: &Naming<'_>, users: &mut [User]) {
        for user in users {
            if let Some(template) =
                self.for_all.or(self.for_the_homeless.filter(|_| user.home.is_empty()))
            {
                user.home = expanded(template, naming, user).unwrap_or_default().into();
                user.is_home_a_pattern = false;
            }
        }
    }
}

fn expanded(template: &str, naming: &Naming<'_>, user: &User) -> Option<Vec<u8>> {
    let (name, domain) = (naming.cased(&user.claim.name), naming.domain(&user.claim.origin));
    let (mut home, mut rest) = (Vec::new(), template.as_bytes());
    while let Some(&byte) = rest.split_off_first() {
        let value = match if byte == b'%' { *rest.split_off_first()? } else { 0 } {
            b'u' => name.clone(),
            b'U' => user.claim.valid_id()?.to_string().into(),
            b'd' => domain.clone(),
            b'f' => [&name[..], &domain].join(&b'@'),
            b'l' => name.get(..1)?.into(),
            b'o' => user.home(),
            b'h' => user.home().to_ascii_lowercase(),
            b'H' => b"/home".into(),
            b'P' => {
                let mut upn = user.upn.as_ref()?.to_vec();
                let at = upn.iter().rposition(|&it| it == b'@')?;
                upn[at..].make_ascii_uppercase();
                upn
            }
            _ => vec![byte],
        };
        home.extend(Some(value).filter(|it| !it.is_empty())?);
    }
    Some(home)
}
