//! End-to-end tests of the release build. Those that need a throwaway node need root, and are
//! marked as ignored so that cargo lists them; `make test` runs them when it can.

mod audit;
mod changes;
mod check;
mod deadline;
mod doctor;
mod enable;
mod faulty_file;
mod feed;
mod guest;
mod homes;
mod index_files;
mod index_verb;
mod key_filters;
mod keys;
mod kube;
mod kubernetes;
mod limits;
mod login;
mod lookups;
mod machine;
mod netgroups;
mod packages;
mod parsing;
mod policy;
mod rooms;
mod samples;
mod secrets;
mod shipping;
mod slurm;
mod status;
mod statuses;
mod stored;
mod sync;
mod watch;
mod without_nss;
