//! A copy of a tenant that delta queries keep up to date. The users and the groups each have a thread, so
//! that a lock waits neither for the groups nor for a generation, and a throttled tenant holds up no other.

use std::convert::Infallible;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::{Context, Result, anyhow};
use nsscache_common::Map;
use nsscache_common::clock::now;
use serde_json::Value;

use super::delta::{Delta, Graph};
use super::objects::{Group, Object, Objects, User};
use super::selection::{Selection, settings_of};
use crate::config::Config;
use crate::progress::Progress;
use crate::source::background::StillReading;
use crate::source::bounds::Bounds;
use crate::source::directory::Directory;
use crate::source::plan::Request;
use crate::source::revoked::{MAX_AHEAD, Revoked, SendAhead};

const USUAL_INTERVAL: Duration = Duration::from_secs(5);

/// The pause doubles with each failure up to this, since Entra ID blocks a client that keeps failing.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Dropping it ends its threads.
pub struct Tenant {
    selection: Selection,
    users: Arc<Mutex<Kept<User>>>,
    groups: Arc<Mutex<Kept<Group>>>,
}

#[derive(Default)]
struct Kept<T> {
    /// It is `None` until the first round has ended.
    objects: Option<Objects<T>>,
    /// Every change that Graph knew of before this is in them. Seconds since 1970.
    read_at: u64,
    failure: Option<String>,
}

enum News {
    Revoked(Vec<Revoked>),
    Changed,
    Warning(String),
}

/// What the threads of all tenants have to tell.
pub struct Inbox<'a> {
    channel: (Sender<News>, Receiver<News>),
    ahead: Option<SendAhead<'a>>,
    has_changed: bool,
    warnings: Vec<String>,
}

/// What one thread needs.
struct Reader<T> {
    config: Config,
    /// The map whose settings say where the tenant is.
    map: Map,
    /// It starts this directory's origins in the ledger.
    tag: String,
    kept: Weak<Mutex<Kept<T>>>,
    news: Sender<News>,
}

impl Tenant {
    pub fn follow(request: &Request<'_>, tag: &str, inbox: &Inbox<'_>) -> Result<Self> {
        let (selection, settings) = (Selection::read(request)?, settings_of(request));
        let interval = settings.seconds("entra_delta_seconds")?.filter(|it| !it.is_zero());
        let (users, groups) = Default::default();
        let tenant = Self { selection, users, groups };
        let interval = interval.unwrap_or(USUAL_INTERVAL);
        Reader::new(request, tag, &tenant.users, inbox).start(interval);
        if tenant.selection.needs_groups() {
            Reader::new(request, tag, &tenant.groups, inbox).start(interval);
        } else {
            *lock(&tenant.groups) =
                Kept { objects: Some(Objects::default()), read_at: u64::MAX, failure: None };
        }
        Ok(tenant)
    }

    pub fn is_in_its_first_round(&self) -> bool {
        lock(&self.users).is_awaited() || lock(&self.groups).is_awaited()
    }

    /// Groups that are not current do not count, since their map then stays as it was.
    pub fn read_at(&self) -> Option<u64> {
        let of_users = lock(&self.users).current_at()?;
        Some(lock(&self.groups).current_at().map_or(of_users, |it| it.min(of_users)))
    }

    pub fn directory(&self, progress: &dyn Progress) -> Result<Directory> {
        let (users, groups) = (lock(&self.users), lock(&self.groups));
        let (users, failure) = (users.current()?, groups.current().err());
        if self.selection.is_limited() && groups.is_awaited() {
            return Err(StillReading.into());
        }
        // The last known groups still tell who is synced.
        Ok(self.selection.directory(users, (groups.objects.as_ref(), failure.as_ref()), progress))
    }
}

impl<T> Kept<T> {
    fn is_awaited(&self) -> bool {
        self.objects.is_none() && self.failure.is_none()
    }

    fn current(&self) -> Result<&Objects<T>> {
        match &self.failure {
            Some(why) => Err(anyhow!("{why}")),
            None => Ok(self.objects.as_ref().ok_or(StillReading)?),
        }
    }

    fn current_at(&self) -> Option<u64> {
        (self.objects.is_some() && self.failure.is_none()).then_some(self.read_at)
    }
}

impl<'a> Inbox<'a> {
    pub fn new(ahead: Option<SendAhead<'a>>) -> Self {
        Self { channel: mpsc::channel(), ahead, has_changed: false, warnings: Vec::new() }
    }

    /// Waits up to `limit` for news. It sends revocations ahead, and leaves all else for [`Self::take`].
    pub fn listen(&mut self, limit: Duration) {
        let first = self.channel.1.recv_timeout(limit).ok();
        for news in first.into_iter().chain(self.channel.1.try_iter()) {
            match news {
                News::Revoked(all) => {
                    self.ahead.into_iter().zip([all]).for_each(|(send, all)| send(all));
                    self.has_changed = true;
                }
                News::Changed => self.has_changed = true,
                News::Warning(warning) => self.warnings.push(warning),
            }
        }
    }

    /// Says whether some tenant has changed since the last call.
    pub fn take(&mut self, progress: &dyn Progress) -> bool {
        self.listen(Duration::ZERO);
        self.warnings.drain(..).for_each(|it| progress.warn(&it));
        mem::take(&mut self.has_changed)
    }
}

impl<T: Object> Reader<T> {
    fn new(
        request: &Request<'_>,
        tag: &str,
        kept: &Arc<Mutex<Kept<T>>>,
        inbox: &Inbox<'_>,
    ) -> Self {
        let (config, map) = (request.config.clone(), settings_of(request).map);
        Self {
            config,
            map,
            tag: tag.into(),
            kept: Arc::downgrade(kept),
            news: inbox.channel.0.clone(),
        }
    }

    fn start(self, interval: Duration) {
        thread::spawn(move || {
            let (mut delta, mut pause) = (None, interval);
            loop {
                // Each attempt reads the secret anew.
                let Err(error) = self.keep_reading(&mut delta, interval, &mut || pause = interval);
                let why = format!("fetching {}: {error:#}", T::COLLECTION);
                match self.edit(|kept| kept.failure.replace(why)) {
                    Ok(None) => self.tell(News::Changed),
                    Ok(Some(_)) => {}
                    Err(_) => return,
                }
                thread::sleep(pause);
                pause = (pause * 2).min(LONGEST_PAUSE).max(interval);
            }
        });
    }

    fn keep_reading(
        &self,
        delta: &mut Option<Delta>,
        interval: Duration,
        on_success: &mut dyn FnMut(),
    ) -> Result<Infallible> {
        let (bounds, news) = (Bounds::read(&self.config)?, &self.news);
        let warn = |warning: &str| drop(news.send(News::Warning(warning.into())));
        let mut graph = Graph::connect(&self.config.settings(self.map), &bounds, &warn)?;
        loop {
            let (start, read_at) = (Instant::now(), now());
            graph.client.restart_limits();
            let has_changed = self.round(&graph, delta, read_at)?;
            let has_recovered = self.edit(|kept| {
                kept.read_at = read_at;
                kept.failure.take().is_some()
            })?;
            if has_changed || has_recovered {
                self.tell(News::Changed);
            }
            on_success();
            thread::sleep(interval.saturating_sub(start.elapsed()));
        }
    }

    /// Says whether anything has changed.
    fn round(&self, graph: &Graph<'_>, delta: &mut Option<Delta>, read_at: u64) -> Result<bool> {
        let mut has_changed = false;
        let mut take = |items: &[Value]| {
            let applied = self.edit(|kept| {
                let all = kept.objects.get_or_insert_default();
                let applied = items.iter().map(|item| all.apply(item)).collect::<Result<Vec<_>>>();
                graph.client.bounds.check_entries(all.len()).and(applied)
            })??;
            has_changed |= applied.iter().any(|it| it.is_a_change);
            // Graph states a deletion, so no count of them can be a mistake of ours.
            let revoked = applied.into_iter().filter_map(|it| it.revoked).take(MAX_AHEAD);
            let revoked = Vec::from_iter(revoked.map(|id| Revoked {
                origin: [self.tag.as_bytes(), &id].concat(),
                deleted_among: None,
            }));
            if !revoked.is_empty() {
                self.tell(News::Revoked(revoked));
            }
            Ok(())
        };
        if delta.as_mut().map_or(Ok(false), |it| it.read_changes(graph, &mut take))? {
            return Ok(has_changed);
        }
        *delta = None;
        let (new, objects) = Delta::read_all(graph, &|_| self.edit(|_| ()))?;
        *delta = Some(new);
        self.edit(|kept| (kept.objects, kept.read_at) = (Some(objects), read_at))?;
        Ok(true)
    }

    /// It fails once the follower has gone.
    fn edit<R>(&self, edit: impl FnOnce(&mut Kept<T>) -> R) -> Result<R> {
        let kept = self.kept.upgrade().context("the follower has ended")?;
        Ok(edit(&mut lock(&kept)))
    }

    fn tell(&self, news: News) {
        let _ = self.news.send(news);
    }
}

fn lock<T>(kept: &Mutex<T>) -> MutexGuard<'_, T> {
    kept.lock().unwrap_or_else(PoisonError::into_inner)
}
