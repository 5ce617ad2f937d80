//! The programs and settings of the machine that a login passes through.

pub mod accounts;
pub mod authselect;
pub mod autofs;
pub mod env_file;
pub mod host_name;
pub mod name_service;
pub mod nscd;
pub mod nsswitch;
pub mod pam;
pub mod pam_passwords;
pub mod pam_sss;
pub mod programs;
pub mod slurm;
pub mod sshd;
pub mod sshd_config;
pub mod sshd_process;
pub mod sudoers;
pub mod syslog;
pub mod timeout;
pub mod vendor;
