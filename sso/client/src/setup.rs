//! The one-time set-up.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use nsscache_sso_login::{Session, Settings, make_private_folder, tell, whole, write_private};

use crate::profile::{CONFIG, Profile, Record, ssh_folder};
use crate::{certificate, ssh_config};

const PROGRAM: &str = "nsscache-ssh";

/// Have ssh get and renew a certificate by itself, for some hosts
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscache-ssh setup --host 'login*.example.org' --server \
                        https://ssh-ca.example.org --issuer https://sso.example.org")]
pub struct Args {
    /// A name or pattern, as you type it after `ssh`; may be repeated
    #[arg(long, value_name = "PATTERN", required = true, value_delimiter = ',', value_parser = ssh_config::parse_pattern)]
    host: Vec<String>,

    /// The cluster's nsscache-ssh-ca
    #[arg(long, value_name = "URL")]
    server: String,

    /// The CA of its TLS certificate [default: the system's]
    #[arg(long, value_name = "FILE")]
    server_ca: Option<PathBuf>,

    #[command(flatten)]
    profile: Profile,

    #[command(flatten)]
    settings: Settings,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let Self { host, server, server_ca, profile, settings } = self;
        let server_ca = server_ca.as_deref().map(whole).transpose()?.map(PathBuf::from);
        let (record, login_command) =
            (Record::new(server, server_ca, settings.to_flags()?), &profile.command("login"));
        certificate::check_server(&record)?;
        Session { settings: &settings, login_command }.check()?;

        let (folder, program) = (profile.folder()?, program()?);
        let block = ssh_config::block(&host, &program, &profile.name, &folder)?;
        make_private_folder(&folder)?;
        profile.write(record, &profile.lock()?)?;
        write_private(&folder.join(CONFIG), block.as_bytes())?;
        let (config, line) = (ssh_folder()?.join(CONFIG), ssh_config::include_line(&folder)?);
        include(&config, &line)
            .with_context(|| format!("put this first in {}: {line}", config.display()))?;
        tell(&format!(
            "ssh now gets a certificate for {}. `{login_command}` logs you in.",
            host.join(", ")
        ));
        Ok(())
    }
}

/// How ssh is to name this program. A link on `PATH` outlasts an upgrade that moves it.
fn program() -> Result<String> {
    let own = env::current_exe()?;
    let (name, real) = (format!("{PROGRAM}{}", env::consts::EXE_SUFFIX), own.canonicalize()?);
    let on_path = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|it| it.join(&name))
        .find(|it| it.is_absolute() && it.canonicalize().is_ok_and(|it| it == real));
    let plain = ssh_config::runnable(on_path.as_ref().unwrap_or(&own));
    plain.or(on_path.map(|_| PROGRAM.into())).with_context(|| {
        format!("ssh cannot run {}, for a character in its path; put it on PATH", own.display())
    })
}

/// The file is often a link into a repository of her settings, and stays one.
fn include(config: &Path, line: &str) -> Result<()> {
    let (path, old) = match config.canonicalize() {
        Err(error) if error.kind() == ErrorKind::NotFound && !config.is_symlink() => {
            (config.into(), Vec::new())
        }
        path => (path?, fs::read(config)?),
    };
    let Some(new) = ssh_config::with_line_first(&old, line)? else { return Ok(()) };
    let permissions = path.metadata().map(|it| it.permissions());
    write_private(&path, &new)?;
    Ok(permissions.map_or(Ok(()), |it| fs::set_permissions(&path, it))?)
}
