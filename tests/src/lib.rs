//! The rig of the end-to-end tests: the programs under test, folders of cache files, throwaway nodes
//! and the real programs that run on them.

pub mod accounting;
pub mod built;
pub mod cluster;
pub mod domain;
pub mod ds389;
pub mod graph;
pub mod guide;
pub mod https;
mod images;
pub mod krb;
pub mod kube;
pub mod kubelet;
pub mod minio;
pub mod mock;
mod newer;
pub mod newest_slurm;
pub mod nginx;
pub mod node;
pub mod oidc;
pub mod pod;
pub mod released;
mod repl;
pub mod rpm;
mod run;
pub mod scim;
mod site;
pub mod slapd;
pub mod ssh;
pub mod sso;
pub mod systemd;
mod volume;

pub use repl::Repl;
pub use run::{Background, Ran, Run, sh, wait_until};
pub use site::{METHODS, Method, Site, sample, samples};
