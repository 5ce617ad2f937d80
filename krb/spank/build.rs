//! Slurm loads only a plugin that names its own release, so that is taken from its headers.

use std::path::Path;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-env-changed=SLURM_INCLUDE_DIR");
    let folder = env::var("SLURM_INCLUDE_DIR").unwrap_or("/usr/include".into());
    let header = format!("{folder}/slurm/slurm_version.h");
    println!("cargo::rerun-if-changed={header}");
    let text = fs::read_to_string(&header).unwrap_or_else(|error| {
        panic!("{header}: {error}; install libslurm-dev, or set SLURM_INCLUDE_DIR")
    });
    let version = text.lines().find_map(|line| line.strip_prefix("#define SLURM_VERSION_NUMBER"));
    let out = Path::new(&env::var_os("OUT_DIR").unwrap()).join("slurm_version.rs");
    fs::write(out, version.expect("the header names a version")).unwrap();
    // Rust's thread-local destructors would otherwise be called after Slurm has unloaded them.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
