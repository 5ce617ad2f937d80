//! Listening with TLS, within limits.

pub mod audit;
mod message;
pub mod metrics;
pub mod renewed;

use std::convert::Infallible;
use std::future::pending;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nsscache_generation::policy::certificates;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::{TcpSocket, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::counters::CONNECTIONS;
use crate::output::{FaultLog, log};
pub use message::{Fault, Reply, TIMEOUT, bearer_token, plain, read_body, reply};

/// For the head of each later request. Go's clients give up an idle connection sooner.
const IDLE_LIMIT: Duration = Duration::from_secs(120);

const MAX_HEAD_BYTES: usize = 128 << 10;
const MAX_CONNECTIONS: usize = 10_000;

#[derive(clap::Args)]
pub struct Listening {
    /// The address and port, such as 127.0.0.1:8443, or :8443 for every IPv4 address
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: SocketAddr,

    /// The server's certificate and its chain, in PEM; read again when it changes
    #[arg(long, value_name = "FILE")]
    cert: PathBuf,

    /// Its key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
}

#[derive(Clone, Copy)]
pub struct Peer {
    pub address: IpAddr,
    /// Whether it has a certificate of the clients' CA.
    pub is_certified: bool,
}

/// One connection's requests.
pub trait Session: Send + Sync + 'static {
    fn answer(&self, request: Request<Incoming>) -> impl Future<Output = Reply> + Send;

    /// What goes on over the connection once HTTP has ended.
    fn afterwards(&self) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Ends when the connection has to be cut.
    fn revoked(&self) -> impl Future<Output = ()> + Send {
        pending()
    }
}

impl Listening {
    /// Serves until SIGTERM or SIGINT.
    pub fn serve<S: Session>(
        self,
        client_ca: Option<PathBuf>,
        session: impl Fn(Peer) -> S + Copy + Send + 'static,
    ) -> Result<()> {
        let files = [self.cert, self.key].into_iter().chain(client_ca).collect();
        let tls = renewed::follow(files, acceptor)?;
        // The usual soft limit is 1,024.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        tokio::runtime::Builder::new_multi_thread().enable_all().build()?.block_on(async {
            let mut terminated = signal(SignalKind::terminate())?;
            let mut interrupted = signal(SignalKind::interrupt())?;
            tokio::select! {
                failure = accept(self.listen, tls, session) => {
                    failure.with_context(|| format!("listening on {}", self.listen))
                }
                _ = terminated.recv() => Ok(()),
                _ = interrupted.recv() => Ok(()),
            }
        })
    }
}

async fn accept<S: Session>(
    address: SocketAddr,
    tls: watch::Receiver<TlsAcceptor>,
    session: impl Fn(Peer) -> S + Copy + Send + 'static,
) -> Result<()> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Its connections inherit these. The second finds a client that vanished during a quiet watch.
    socket.set_nodelay(true)?;
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    let listener = socket.listen(4096)?;
    log(&format!("listening on {}", listener.local_addr()?));
    let (slots, mut faults) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), FaultLog::default());
    loop {
        let (slot, accepted) = (slots.clone().acquire_owned().await?, listener.accept().await);
        let fault = accepted.as_ref().err().map(|error| format!("accepting a connection: {error}"));
        faults.note(fault, "accepting connections again");
        let Ok((stream, from)) = accepted else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let acceptor = tls.borrow().clone();
        tokio::spawn(async move {
            CONNECTIONS.fetch_add(1, Relaxed);
            converse(stream, from.ip().to_canonical(), acceptor, session).await;
            CONNECTIONS.fetch_sub(1, Relaxed);
            drop(slot);
        });
    }
}

async fn converse<S: Session>(
    stream: TcpStream,
    address: IpAddr,
    acceptor: TlsAcceptor,
    session: impl Fn(Peer) -> S,
) {
    // Whatever is not boxed here takes kilobytes for as long as the connection lasts.
    let handshake = Box::pin(async move { acceptor.accept(stream).await.map(Box::new) });
    // Probes and scanners fail here all day, so it is not logged.
    let Ok(Ok(stream)) = timeout(TIMEOUT, handshake).await else { return };
    let is_certified = stream.get_ref().1.peer_certificates().is_some();
    let (session, has_asked) = (&session(Peer { address, is_certified }), &AtomicBool::new(false));
    let service = service_fn(|request| async move {
        has_asked.store(true, Relaxed);
        Ok::<_, Infallible>(Box::pin(session.answer(request)).await)
    });
    let mut http = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_LIMIT)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    tokio::select! {
        () = async { if (&mut http).await.is_ok() { session.afterwards().await } } => {}
        () = async { sleep(TIMEOUT).await; if has_asked.load(Relaxed) { pending().await } } => {}
        () = session.revoked() => {}
    }
}

/// Of a chain, its key, and perhaps the clients' CA.
fn acceptor(files: &[Vec<u8>]) -> Result<TlsAcceptor> {
    let provider = nsscache_net::tls::provider();
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&files[0]).collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_slice(&files[1]);
    let key = key.ok().context("--key holds no PEM key without a passphrase")?;
    let clients = match files.get(2) {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(pem) => {
            let mut roots = RootCertStore::empty();
            let all = certificates(&String::from_utf8_lossy(pem)).context("--client-ca")?;
            roots.add_parsable_certificates(all);
            // Probes have no certificate, so it is `/review` that asks for one.
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .allow_unauthenticated()
                .build()?
        }
    };
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(chain, key)
        .context("--cert has to be the PEM certificate of --key")?;
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

fn parse_address(text: &str) -> Result<SocketAddr> {
    if let Some(port) = text.strip_prefix(':').and_then(|port| port.parse().ok()) {
        return Ok((Ipv4Addr::UNSPECIFIED, port).into());
    }
    text.to_socket_addrs()?.next().context("it has no address")
}
