//! From `sssd.conf` to our settings and a policy that admits nobody more.

mod access;
mod accounts;
mod connection;
mod domain;
mod file;
mod output;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use nsscache_common::shown;

use access::Rules;
use domain::{Domain, Provider};
use file::SssdConf;
pub use output::Output;

const HEADING: &str = "# Made from sssd.conf by `nsscachectl import-sssd`.\n";

#[derive(Default)]
pub struct Import {
    pub files: Vec<Output>,
    /// Each setting that is not carried over, with its place.
    pub left_out: Vec<String>,
    /// The same for those that keep somebody out.
    pub lost_rules: Vec<String>,
}

impl Import {
    /// `folder` is where the files are going to be.
    pub fn read(path: &Path, folder: &Path) -> Result<Self> {
        Self::of(&SssdConf::read(path)?, folder).with_context(|| shown(path))
    }

    fn of(conf: &SssdConf, folder: &Path) -> Result<Self> {
        let mut domains = conf
            .domains()?
            .into_iter()
            .filter_map(|it| Domain::new(conf, it).transpose())
            .collect::<Result<Vec<_>>>()?;
        ensure!(!domains.is_empty(), "no domain is in use whose id_provider is ad, ipa or ldap");
        let (mut import, mut rules, is_alone) =
            (Self::default(), Rules::default(), domains.len() == 1);
        for (rank, domain) in domains.iter_mut().enumerate() {
            connection::carry_over(domain, folder, &mut import.files)?;
            accounts::carry_over(domain)?;
            access::carry_over(domain, &mut rules, (rank == 0, is_alone))?;
        }
        let path_of = |rank, it: &Domain<'_>| {
            folder.join(format!("{}.conf", if rank == 0 { "nsscache" } else { it.name }))
        };
        let merged = Vec::from_iter(
            (1..).zip(&domains[1..]).map(|(rank, it)| path_of(rank, it).display().to_string()),
        );
        let maps = format!(
            "passwd, group, shadow, sshkey{}",
            if rules.by_host_attribute { ", host" } else { "" }
        );
        for (rank, mut domain) in domains.into_iter().enumerate() {
            let mut start = vec![("source", "ldap".into()), ("maps", maps.clone())];
            if rank == 0 {
                start.extend([
                    ("files_dir", "/etc".into()),
                    ("timestamp_dir", "/var/lib/nsscache".into()),
                ]);
                start.extend((!is_alone).then(|| ("merge", merged.join(", "))));
            }
            domain.settings.splice(..0, start);
            if domain.provider != Provider::Ldap {
                domain.leave_out("subdomains_provider", "other domains of the forest, and trusted ones, are not looked for; `merge` each");
            }
            import.files.push(Output {
                path: path_of(rank, &domain),
                text: [HEADING, &domain.text()].concat(),
                is_secret: false,
            });
            import.left_out.append(&mut domain.left_out);
            import.lost_rules.append(&mut domain.lost_rules);
        }
        import.files.push(Output {
            path: folder.join("policy/sssd.toml"),
            text: [HEADING, &rules.text()].concat(),
            is_secret: false,
        });
        import.left_out.extend(conf.unused());
        Ok(import)
    }
}
