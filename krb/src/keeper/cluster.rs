//! Whether Slurm says that a job runs on the node that asks.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{No, refuse};
use crate::slurm::{self, Job, Layout};

/// The nodes of a wide job all ask at once, and share one answer.
const FRESH: Duration = Duration::from_secs(1);

/// With the time at which Slurm gave it.
type Answer<T> = Mutex<Option<(Instant, T)>>;

pub struct Cluster {
    domains: Vec<String>,
    layout: Mutex<Arc<Layout>>,
    layout_asked: Answer<()>,
    jobs: Mutex<BTreeMap<u32, Arc<Answer<Option<Job>>>>>,
}

impl Cluster {
    pub fn new(domains: Vec<String>) -> Self {
        let (layout, layout_asked, jobs) = Default::default();
        Self { domains, layout, layout_asked, jobs }
    }

    pub fn layout(&self) -> Arc<Layout> {
        self.layout.lock().unwrap().clone()
    }

    pub fn read_layout(&self, patience: Duration) -> Result<()> {
        let layout = Arc::new(Layout::read(patience)?);
        *self.layout.lock().unwrap() = layout;
        Ok(())
    }

    /// Slurm's names for the machine of `host/NAME`. A name in another domain is another machine's.
    pub fn nodes_of(&self, host: &[u8]) -> Result<Vec<String>, No> {
        let (started, host) = (Instant::now(), String::from_utf8_lossy(host).to_ascii_lowercase());
        let in_domain = |it: &String| host.strip_suffix(&format!(".{}", it.to_lowercase()));
        let spellings: Vec<_> = self.domains.iter().filter_map(in_domain).chain([&*host]).collect();
        let find = || -> Vec<_> {
            let is_it = |names: &[String]| names.iter().any(|name| spellings.contains(&&**name));
            self.layout().names.iter().filter(|it| is_it(it.1)).map(|it| it.0.clone()).collect()
        };
        if find().is_empty() {
            let mut asked = self.layout_asked.lock().unwrap();
            if asked.is_none_or(|(at, ())| at < started) {
                *asked = Some((Instant::now(), ()));
                self.read_layout(slurm::SHORT).inspect_err(|_| *asked = None)?;
            }
        }
        match find() {
            nodes if nodes.is_empty() => refuse(format!(
                "Slurm has no node {host}; if its domain is the cause, set node_domains"
            )),
            nodes => Ok(nodes),
        }
    }

    pub fn confirm(&self, id: u32, uid: u32, host: &[u8]) -> Result<(), No> {
        let (started, nodes) = (Instant::now(), self.nodes_of(host)?);
        let judge = |job: &Option<Job>| match job {
            Some(job) if !nodes.iter().any(|node| job.nodes.contains(node)) => {
                refuse(format!("job {id} does not run on {}", nodes.join(" or ")))
            }
            Some(job) if job.uid != uid => refuse(format!("job {id} is not of uid {uid}")),
            Some(_) => Ok(()),
            None => refuse(format!("Slurm has no job {id}")),
        };
        let slot = self.slot(id);
        let mut answer = slot.lock().unwrap();
        // An old "no" does not count, since the job may just have started.
        if answer.as_ref().is_some_and(|(at, job)| started < *at + FRESH && judge(job).is_ok()) {
            return Ok(());
        }
        if started.elapsed() >= slurm::SHORT {
            return Err(anyhow::anyhow!("squeue is slow to answer").into());
        }
        let job = slurm::job(id)?;
        judge(&answer.insert((Instant::now(), job)).1)
    }

    fn slot(&self, id: u32) -> Arc<Answer<Option<Job>>> {
        let mut jobs = self.jobs.lock().unwrap();
        jobs.retain(|_, slot| {
            Arc::strong_count(slot) > 1
                || slot.lock().unwrap().as_ref().is_some_and(|(at, _)| at.elapsed() < FRESH)
        });
        jobs.entry(id).or_default().clone()
    }
}
