//! Answering nscd's socket from this machine's own name services, with nothing kept.
//!
//! One thread does all the reading and writing, and never waits for a client. Workers do the lookups,
//! and no user or lane gets all of them. Where memory or descriptors run out, the user who takes the most gives way.

mod lanes;
pub mod protocol;

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, Permissions};
use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nsscache_common::shown;

use crate::fs::{create_folder, folder_of};
use lanes::{LANES, Lane, Sorter};
use protocol::{MAX_REQUEST_BYTES, Parsed, Request};

/// Half of the descriptors that a process usually gets.
const MAX_CLIENTS: usize = 512;
const MAX_UNSENT_BYTES: usize = 128 << 20;

/// A client has this long to send its request, and again to take the reply.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

/// Both limits hold in each lane.
const WORKERS: usize = 16;
const WORKERS_PER_USER: usize = 4;

/// The limit keeps a flood from pushing a client out before it has been read.
const ACCEPTS_PER_ROUND: usize = 16;
const ROUND_MILLIS: u16 = 250;

pub struct Server {
    listener: UnixListener,
    /// The clients are numbered in the order of their arrival.
    clients: BTreeMap<u64, Client>,
    arrivals: u64,
    /// How many lookups are under way in each lane for each uid, also for clients that have gone.
    lookups: HashMap<(Lane, u32), usize>,
    sorter: Sorter,
    to_workers: Sender<(ClientId, Request)>,
    from_workers: Receiver<(ClientId, Vec<u8>)>,
    /// A worker writes to the other end when it has a reply.
    wakeup: UnixStream,
}

/// A client's number, lane and uid.
type ClientId = (u64, (Lane, u32));

struct Client {
    stream: UnixStream,
    uid: u32,
    since: Instant,
    stage: Stage,
}

enum Stage {
    Reading(Vec<u8>),
    Queued(Lane, Request),
    LookingUp,
    /// The reply, and how much of it has been sent.
    Writing(Vec<u8>, usize),
}

impl Server {
    pub fn listen(path: &Path) -> Result<Self> {
        let listener = bind(path).with_context(|| shown(path))?;
        let ((to_workers, requests), (replies, from_workers)) = (channel(), channel());
        let (requests, (wakeup, waker)) = (Arc::new(Mutex::new(requests)), UnixStream::pair()?);
        [&wakeup, &waker].into_iter().try_for_each(|end| end.set_nonblocking(true))?;
        for _ in 0..WORKERS * LANES {
            let (requests, replies, mut waker) =
                (Arc::clone(&requests), replies.clone(), waker.try_clone()?);
            let next = move || requests.lock().ok()?.recv().ok();
            thread::spawn(move || {
                while let Some((id, request)) = next() {
                    let _ = replies.send((id, protocol::answer(&request)));
                    // If the socket is full, the main thread will wake anyway.
                    let _ = waker.write(&[0]);
                }
            });
        }
        let (clients, lookups) = Default::default();
        Ok(Self {
            listener,
            clients,
            arrivals: 0,
            lookups,
            sorter: Sorter::new(),
            to_workers,
            from_workers,
            wakeup,
        })
    }

    /// Does what there is to do, and waits for that at most a quarter of a second.
    pub fn serve_round(&mut self) -> Result<()> {
        let mut ready = self.wait()?;
        let _ = self.wakeup.read(&mut [0; 256]);
        for ((number, share), reply) in self.from_workers.try_iter() {
            self.lookups.entry(share).and_modify(|count| *count -= 1);
            if let Some(client) = self.clients.get_mut(&number) {
                (client.stage, client.since) = (Stage::Writing(reply, 0), Instant::now());
                ready.push(number);
            }
        }
        self.lookups.retain(|_, count| *count > 0);
        ready.extend(self.accept());
        for number in ready {
            if self.clients.get_mut(&number).is_some_and(|client| !client.advance(&self.sorter)) {
                self.clients.remove(&number);
            }
        }
        self.clients.retain(|_, it| it.interest().is_none() || it.since.elapsed() < CLIENT_TIMEOUT);
        self.evict(MAX_CLIENTS, |_| 1);
        self.evict(MAX_UNSENT_BYTES, |it| {
            if let Stage::Writing(reply, _) = &it.stage { reply.len() } else { 0 }
        });
        self.dispatch()
    }

    /// Returns the clients that are ready.
    fn wait(&self) -> Result<Vec<u64>> {
        let waiting = self.clients.iter().filter_map(|(&number, it)| {
            Some((number, PollFd::new(it.stream.as_fd(), it.interest()?)))
        });
        let (numbers, mut polled): (Vec<_>, Vec<_>) = waiting.unzip();
        let own = [self.listener.as_fd(), self.wakeup.as_fd()];
        polled.extend(own.map(|socket| PollFd::new(socket, PollFlags::POLLIN)));
        match poll(&mut polled, ROUND_MILLIS) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno).context("waiting for clients"),
        }
        let ready = numbers.into_iter().zip(polled).filter(|(_, it)| it.any() != Some(false));
        Ok(ready.map(|(number, _)| number).collect())
    }

    fn accept(&mut self) -> std::ops::Range<u64> {
        let first = self.arrivals;
        for stream in self.listener.incoming().take(ACCEPTS_PER_ROUND).map_while(Result::ok) {
            if let (Ok(peer), Ok(())) =
                (getsockopt(&stream, PeerCredentials), stream.set_nonblocking(true))
            {
                let (uid, since, stage) = (peer.uid(), Instant::now(), Stage::Reading(Vec::new()));
                self.clients.insert(self.arrivals, Client { stream, uid, since, stage });
                self.arrivals += 1;
            }
        }
        first..self.arrivals
    }

    /// Hangs up on the heaviest user's oldest clients, first on those that keep us waiting.
    fn evict(&mut self, limit: usize, weight: fn(&Client) -> usize) {
        while self.clients.len() > 1 && self.clients.values().map(weight).sum::<usize>() > limit {
            let mut by_user = HashMap::<_, usize>::new();
            self.clients.values().for_each(|it| *by_user.entry(it.uid).or_default() += weight(it));
            let heavy = self.clients.iter().filter(|(_, client)| weight(client) > 0);
            let worst =
                heavy.rev().max_by_key(|(_, it)| (by_user[&it.uid], it.interest().is_some()));
            let Some((&number, _)) = worst else { return };
            self.clients.remove(&number);
        }
    }

    fn dispatch(&mut self) -> Result<()> {
        for (&number, client) in &mut self.clients {
            let Stage::Queued(lane, request) = &client.stage else { continue };
            let share = (*lane, client.uid);
            let in_lane = self.lookups.iter().filter(|((it, _), _)| it == lane).map(|it| it.1);
            if self.lookups.get(&share).is_none_or(|&count| count < WORKERS_PER_USER)
                && in_lane.sum::<usize>() < WORKERS
            {
                *self.lookups.entry(share).or_default() += 1;
                let sent = self.to_workers.send(((number, share), request.clone()));
                sent.ok().context("the workers have died")?;
                client.stage = Stage::LookingUp;
            }
        }
        Ok(())
    }
}

impl Client {
    /// The event that we wait for from this client, if any.
    fn interest(&self) -> Option<PollFlags> {
        match self.stage {
            Stage::Reading(_) => Some(PollFlags::POLLIN),
            Stage::Writing(..) => Some(PollFlags::POLLOUT),
            Stage::Queued(..) | Stage::LookingUp => None,
        }
    }

    /// Reads or writes what it can, and says whether to keep the client.
    fn advance(&mut self, sorter: &Sorter) -> bool {
        let may_go_on = |error: io::Error| matches!(error.kind(), WouldBlock | Interrupted);
        match &mut self.stage {
            Stage::Reading(bytes) => {
                let mut chunk = [0; MAX_REQUEST_BYTES];
                match self.stream.read(&mut chunk) {
                    Ok(0) => return false,
                    Ok(count) => bytes.extend(&chunk[..count]),
                    Err(error) => return may_go_on(error),
                }
                match protocol::parse(bytes) {
                    Parsed::Incomplete => {}
                    Parsed::Unserved => return false,
                    Parsed::Whole(request) => {
                        self.stage = Stage::Queued(sorter.lane_of(&request), request)
                    }
                }
                true
            }
            Stage::Writing(reply, sent) => {
                self.stream.write(&reply[*sent..]).map_or_else(may_go_on, |count| {
                    *sent += count;
                    *sent < reply.len()
                })
            }
            Stage::Queued(..) | Stage::LookingUp => true,
        }
    }
}

/// It takes the place only of a socket on which nobody listens.
fn bind(path: &Path) -> Result<UnixListener> {
    create_folder(folder_of(path))?;
    if let Ok(found) = fs::symlink_metadata(path) {
        ensure!(found.file_type().is_socket(), "it is there already, and not a socket");
        ensure!(UnixStream::connect(path).is_err(), "another program listens there");
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener.set_nonblocking(true).map(|()| listener)?)
}
