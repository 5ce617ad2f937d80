//! Whether Slurm says that a job runs on the node that asks.

use std::collections::BTreeMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nsscache_kerberos::Principal;

use super::users::refuse;
use crate::privileged;
use crate::slurm::{self, Job, Layout};

/// The nodes of a wide job all ask at once, and share one answer.
const CACHE_TIME: Duration = Duration::from_secs(1);

/// Slurm's last answer about a job, with the time at which it gave it.
type CachedJob = Mutex<Option<(Instant, Option<Job>)>>;

pub struct Cluster {
    domains: Vec<String>,
    layout: Mutex<Arc<Layout>>,
    layout_asked_at: Mutex<Option<Instant>>,
    jobs: Mutex<BTreeMap<u32, Arc<CachedJob>>>,
}

impl Cluster {
    pub fn new(domains: Vec<String>) -> Self {
        let (layout, layout_asked_at, jobs) = Default::default();
        Self { domains, layout, layout_asked_at, jobs }
    }

    pub fn layout(&self) -> Arc<Layout> {
        self.layout.lock().unwrap().clone()
    }

    pub fn read_layout(&self, timeout: Duration) -> Result<()> {
        let layout = Arc::new(Layout::read(timeout)?);
        *self.layout.lock().unwrap() = layout;
        Ok(())
    }

    /// Slurm's names for the machine of `host/NAME`. A name in another domain is another machine's.
    pub fn nodes_of(&self, host: &[u8]) -> Result<Vec<String>> {
        let (started, host) = (Instant::now(), String::from_utf8_lossy(host).to_ascii_lowercase());
        let in_domain = |it: &String| host.strip_suffix(&format!(".{}", it.to_lowercase()));
        let host_names: Vec<_> =
            self.domains.iter().filter_map(in_domain).chain([&*host]).collect();
        let find = || -> Vec<_> {
            let is_this_host =
                |names: &[String]| names.iter().any(|name| host_names.contains(&&**name));
            self.layout()
                .names
                .iter()
                .filter(|it| is_this_host(&it.1[..]))
                .map(|it| it.0.clone())
                .collect()
        };
        if find().is_empty() {
            self.read_layout_since(started)?;
        }
        match find() {
            nodes if nodes.is_empty() => refuse(format!(
                "Slurm has no node {host}; if its domain is the cause, set node_domains"
            )),
            nodes => Ok(nodes),
        }
    }

    /// Slurm's name for the machine of `NAME$`. Any user may be able to make such an account for a node that has
    /// none, and to run a job there. So the call has to come from that node's address, and from root's ports.
    pub fn node_of_account(&self, account: &Principal, from: SocketAddr) -> Result<String> {
        if from.port() >= privileged::PORTS.end {
            return refuse(format!("{account} counts only from a port below 1024"));
        }
        let is_its = |[node, host, address]: &[String; 3]| {
            let addresses = || (address.as_str(), 0).to_socket_addrs().into_iter().flatten();
            (account.is_machine(node) || account.is_machine(host))
                && addresses().any(|it| it.ip().to_canonical() == from.ip())
        };
        let (started, find) = (Instant::now(), || {
            self.layout().names.values().find(|it| is_its(it)).map(|it| it[0].clone())
        });
        if let Some(node) = find() {
            return Ok(node);
        }
        self.read_layout_since(started)?;
        find().map_or_else(
            || {
                refuse(format!(
                    "Slurm has no node named like {account} whose NodeAddr is {}",
                    from.ip()
                ))
            },
            Ok,
        )
    }

    /// Callers that wait together share one reading.
    fn read_layout_since(&self, started: Instant) -> Result<()> {
        let mut asked = self.layout_asked_at.lock().unwrap();
        if asked.is_none_or(|at| at < started) {
            *asked = Some(Instant::now());
            self.read_layout(slurm::SHORT_TIMEOUT).inspect_err(|_| *asked = None)?;
        }
        Ok(())
    }

    pub fn confirm_job(&self, id: u32, uid: u32, host: &[u8]) -> Result<()> {
        let (started, nodes) = (Instant::now(), self.nodes_of(host)?);
        let check = |job: &Option<Job>| match job {
            Some(job) if !nodes.iter().any(|node| job.nodes.contains(node)) => {
                refuse(format!("job {id} does not run on {}", nodes.join(" or ")))
            }
            Some(job) if job.uid != uid => refuse(format!("job {id} is not of uid {uid}")),
            Some(_) => Ok(()),
            None => refuse(format!("Slurm has no job {id}")),
        };
        let slot = self.cached_job(id);
        let mut answer = slot.lock().unwrap();
        // An earlier refusal does not count, since the job may just have started.
        if answer.as_ref().is_some_and(|(at, job)| started < *at + CACHE_TIME && check(job).is_ok())
        {
            return Ok(());
        }
        ensure!(started.elapsed() < slurm::SHORT_TIMEOUT, "squeue is slow to answer");
        let job = slurm::job(id)?;
        check(&answer.insert((Instant::now(), job)).1)
    }

    fn cached_job(&self, id: u32) -> Arc<CachedJob> {
        let mut jobs = self.jobs.lock().unwrap();
        jobs.retain(|_, slot| {
            Arc::strong_count(slot) > 1
                || slot.lock().unwrap().as_ref().is_some_and(|(at, _)| at.elapsed() < CACHE_TIME)
        });
        jobs.entry(id).or_default().clone()
    }
}
