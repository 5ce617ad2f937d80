//! Finding a service's servers in DNS (RFC 2782).

use std::fs;
use std::io::{Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use ring::digest::{SHA256, digest};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};

use crate::stream::Stream;

const RESOLVER_FILE: &str = "/etc/resolv.conf";
const TIMEOUT: Duration = Duration::from_secs(3);

/// glibc asks no more.
const MAX_NAME_SERVERS: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub host: String,
    pub port: u16,
    priority: u16,
    weight: u16,
}

/// In the order in which to try them. That is by chance, but always the same for one `seed`: a machine that
/// keeps to one server never sees a change undone by another that lags.
pub fn look_up(name: &str, seed: &[u8]) -> Result<Vec<Target>> {
    let settings = fs::read_to_string(RESOLVER_FILE).context(RESOLVER_FILE)?;
    let servers =
        settings.lines().filter_map(|it| it.strip_prefix("nameserver")?.split_whitespace().next());
    let mut outcome = Err(anyhow!("{RESOLVER_FILE} names no server"));
    for server in servers.take(MAX_NAME_SERVERS) {
        outcome = outcome
            .or_else(|_| ask(server, name).with_context(|| format!("asking {server} for {name}")));
    }
    outcome.map(|targets| in_order(targets, seed))
}

/// By TCP, since a large domain's answer does not fit a datagram.
fn ask(server: &str, name: &str) -> Result<Vec<Target>> {
    let mut query = Packet::new_query(1);
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(Question::new(
        Name::new(name)?,
        TYPE::SRV.into(),
        CLASS::IN.into(),
        false,
    ));
    let (query, mut length) = (query.build_bytes_vec()?, [0; 2]);
    let mut stream = Stream::tcp(server, 53, None, Instant::now() + TIMEOUT)?;
    stream.write_all(&[&u16::try_from(query.len())?.to_be_bytes()[..], &query].concat())?;
    stream.read_exact(&mut length)?;
    let mut reply = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut reply)?;
    let reply = Packet::parse(&reply)?;
    ensure!(
        [RCODE::NoError, RCODE::NameError].contains(&reply.rcode()),
        "it answers {:?}",
        reply.rcode()
    );
    let target = |data: &RData<'_>| {
        let RData::SRV(it) = data else { return None };
        let host = Some(it.target.to_string().to_lowercase()).filter(|it| !it.is_empty())?;
        Some(Target { host, port: it.port, priority: it.priority, weight: it.weight })
    };
    Ok(reply.answers.iter().filter_map(|it| target(&it.rdata)).collect())
}

/// Each draws a waiting time that its weight shortens, and so comes first as often as its weight says.
fn in_order(mut targets: Vec<Target>, seed: &[u8]) -> Vec<Target> {
    let wait = |it: &Target| {
        let drawn = digest(&SHA256, &[seed, it.host.as_bytes()].concat());
        let drawn = drawn.as_ref().first_chunk().copied().map_or(0, u32::from_be_bytes);
        -((f64::from(drawn) + 1.0) / 2_f64.powi(32)).ln() / (f64::from(it.weight) + 0.01)
    };
    targets.sort_by(|a, b| a.priority.cmp(&b.priority).then(wait(a).total_cmp(&wait(b))));
    targets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn priority_decides_and_then_weight() {
        let target = |(host, priority, weight): (&str, _, _)| Target {
            host: host.into(),
            port: 389,
            priority,
            weight,
        };
        let all = Vec::from([("spare", 1, 900), ("light", 0, 25), ("heavy", 0, 75)].map(target));
        let orders =
            Vec::from_iter((0..1000_u32).map(|it| in_order(all.clone(), &it.to_be_bytes())));
        assert!(orders.iter().all(|it| it[2].host == "spare"));
        assert!((700..800).contains(&orders.iter().filter(|it| it[0].host == "heavy").count()));
    }
}
