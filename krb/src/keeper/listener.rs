//! The keeper's port, on which input is bounded in size, time and number.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nsscache_krb_wire::{Frame, decode, encode};

use super::requests;
use super::state::Keeper;
use crate::config::Config;
use crate::log::audit;
use crate::timed_stream::TimedStream;
use nsscache_kerberos::{Acceptor, Kerberos, Keytab};

/// A caller has this long for the whole of its request, and as long again for the reply.
const TIME_LIMIT: Duration = Duration::from_secs(5);

const MAX_CONNECTIONS: usize = 512;

/// This keeps one machine from shutting out the rest.
const MAX_FROM_ONE_ADDRESS: usize = 64;

pub fn bind(config: &Config) -> Result<TcpListener> {
    let port = config.keeper.port;
    match config.listen {
        Some(address) => {
            TcpListener::bind(address).with_context(|| format!("listening on {address}"))
        }
        None => TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))
            .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)))
            .with_context(|| format!("listening on port {port}")),
    }
}

/// One connection's place among those that are open.
struct ConnectionSlot<'a> {
    taken: &'a Mutex<Vec<IpAddr>>,
    address: IpAddr,
}

impl<'a> ConnectionSlot<'a> {
    fn take(taken: &'a Mutex<Vec<IpAddr>>, address: IpAddr) -> Option<Self> {
        let mut all = taken.lock().unwrap();
        let from_there = all.iter().filter(|&&it| it == address).count();
        (all.len() < MAX_CONNECTIONS && from_there < MAX_FROM_ONE_ADDRESS).then(|| {
            all.push(address);
            Self { taken, address }
        })
    }
}

impl Drop for ConnectionSlot<'_> {
    fn drop(&mut self) {
        let mut all = self.taken.lock().unwrap();
        if let Some(at) = all.iter().position(|&it| it == self.address) {
            all.swap_remove(at);
        }
    }
}

pub fn serve(keeper: &Keeper, listener: &TcpListener) -> ! {
    let taken = Mutex::default();
    thread::scope(|scope| -> ! {
        loop {
            let Ok((stream, from)) = listener.accept() else {
                // The process has most likely run out of descriptors.
                thread::sleep(Duration::from_millis(50));
                continue;
            };
            let address = from.ip().to_canonical();
            let refuse = move |why: &str| audit(&format!("refusal: a call from {address}: {why}"));
            let Some(slot) = ConnectionSlot::take(&taken, address) else {
                refuse("too many connections");
                continue;
            };
            let work = move || {
                if let Err(error) =
                    serve_connection(keeper, stream, SocketAddr::new(address, from.port()))
                {
                    refuse(&format!("{error:#}"));
                }
                drop(slot);
            };
            if let Err(error) = thread::Builder::new().spawn_scoped(scope, work) {
                refuse(&error.to_string());
            }
        }
    })
}

/// An error means that no request was understood.
fn serve_connection(keeper: &Keeper, stream: TcpStream, address: SocketAddr) -> Result<()> {
    let mut stream = TimedStream { stream, deadline: Instant::now() + TIME_LIMIT };
    let token = read_token(&mut stream)?;
    let kerberos = Kerberos::new()?;
    let accepted = Keytab::read(&kerberos, &keeper.config.keytab)
        .and_then(|keytab| Acceptor::accept(&keytab, &keeper.principal, &token));
    let Acceptor { mut session, caller, answer } = accepted
        .inspect_err(|error| _ = Frame::Failure(format!("{error:#}").into()).write(&mut stream))
        .context("authenticating it")?;
    Frame::Token(answer).write(&mut stream)?;
    let request = read_token(&mut stream).and_then(|it| Ok(decode(&session.open(&it)?)?));
    let request = request.with_context(|| caller.to_string())?;
    let reply = requests::answer(keeper, &kerberos, &caller, address, request);
    stream.deadline = Instant::now() + TIME_LIMIT;
    // The request has had its audit line, whether or not the caller still listens.
    let _ = session.seal(&encode(&reply)).map(|it| Frame::Token(it).write(&mut stream));
    Ok(())
}

fn read_token(stream: &mut TimedStream) -> Result<Vec<u8>> {
    match Frame::read(stream)? {
        Frame::Token(token) => Ok(token),
        Frame::Failure(_) => bail!("it sent no token"),
    }
}
