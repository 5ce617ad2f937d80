//! Slurm loads only a plugin that names its own release. That is `SLURM_VERSION`, or else the one of the headers.

use std::path::Path;
use std::{env, fs};

fn main() {
    let variable = |name| {
        println!("cargo::rerun-if-env-changed={name}");
        env::var(name).ok().filter(|it| !it.is_empty())
    };
    let version = match variable("SLURM_VERSION") {
        Some(text) => number(&text)
            .unwrap_or_else(|| panic!("SLURM_VERSION: {text:?} is no release such as 25.05")),
        None => of_headers(&variable("SLURM_INCLUDE_DIR").unwrap_or("/usr/include".into())),
    };
    let out = Path::new(&env::var_os("OUT_DIR").unwrap()).join("slurm_version.rs");
    fs::write(out, version).unwrap();
    // Rust's thread-local destructors would otherwise be called after Slurm has unloaded them.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}

/// It also takes what `sinfo --version` prints. Slurm compares only the first two numbers of a SPANK plugin.
fn number(text: &str) -> Option<String> {
    let mut parts = text.split_whitespace().last()?.split('.').map(|it| it.parse::<u8>().ok());
    Some(format!("0x{:02x}{:02x}00", parts.next()??, parts.next()??))
}

fn of_headers(folder: &str) -> String {
    let header = format!("{folder}/slurm/slurm_version.h");
    println!("cargo::rerun-if-changed={header}");
    let text = fs::read_to_string(&header).unwrap_or_else(|error| {
        panic!("{header}: {error}; install libslurm-dev, or set SLURM_VERSION")
    });
    let version = text.lines().find_map(|line| line.strip_prefix("#define SLURM_VERSION_NUMBER"));
    version.expect("the header names a version").into()
}
