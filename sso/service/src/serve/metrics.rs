//! The endpoints for probes and for Prometheus.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;

use hyper::StatusCode;

use super::message::{Reply, plain};
use crate::counters::{ALLOWED, CONNECTIONS, CUT, LOST_LINES, REFUSED, REVIEWS, SIGNATURES};
use crate::identity::Authenticator;
use crate::output::program;

/// `None` unless `path` is one of these endpoints.
pub fn answer(path: &str, authenticator: &Authenticator) -> Option<Reply> {
    Some(match path {
        "/healthz" => plain(StatusCode::OK, "ok"),
        // A dead issuer or a faulty item is the same for each replica, and the others still work.
        "/readyz" => match authenticator.fault() {
            None => plain(StatusCode::OK, "ok"),
            Some(fault) => plain(StatusCode::SERVICE_UNAVAILABLE, &fault),
        },
        "/metrics" => plain(StatusCode::OK, exposition(authenticator).trim_end()),
        _ => return None,
    })
}

#[derive(Default)]
struct Exposition {
    text: String,
    family: String,
}

impl Exposition {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        self.family = format!("{}_{name}", program().replace('-', "_"));
        let name = &self.family;
        let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        self
    }

    fn sample(&mut self, suffix: &str, value: impl Display) -> &mut Self {
        let _ = writeln!(self.text, "{}{suffix} {value}", self.family);
        self
    }
}

fn exposition(authenticator: &Authenticator) -> String {
    let (mut out, view) = (Exposition::default(), authenticator.view());
    out.family("decisions_total", "counter", "Tokens checked, and open requests cut.");
    for (decision, count) in [("allowed", &ALLOWED), ("refused", &REFUSED), ("cut", &CUT)] {
        out.sample(&format!("{{decision=\"{decision}\"}}"), count.load(Relaxed));
    }
    for (name, help, timer) in [
        ("review_seconds", "From a whole request to its decision and audit line.", &REVIEWS),
        ("signature_seconds", "The part of that which checks signatures.", &SIGNATURES),
    ] {
        out.family(name, "summary", help)
            .sample("_sum", timer.nanos.load(Relaxed) as f64 / 1e9)
            .sample("_count", timer.count.load(Relaxed));
    }
    out.family("audit_lost_total", "counter", "Audit lines that could not be written.")
        .sample("", LOST_LINES.load(Relaxed));
    out.family("connections", "gauge", "Open connections of clients.")
        .sample("", CONNECTIONS.load(Relaxed));
    out.family("ready", "gauge", "Whether the maps can be read.")
        .sample("", u8::from(authenticator.fault().is_none()));
    out.family("maps_age_seconds", "gauge", "Since the directory was last read; +Inf if unknown.")
        .sample("", view.age_of_maps().map_or("+Inf".into(), |age| age.to_string()));
    out.family("policy_current", "gauge", "Whether the latest policy is in force.")
        .sample("", u8::from(view.rules.failure.is_none()));
    out.family("issuer_up", "gauge", "Whether the last fetch of its keys gave any.");
    for verifier in view.verifiers.iter() {
        let fetched = verifier.keys.present();
        let is_up = fetched.fault.is_none() && !fetched.keys.is_empty();
        out.sample(&format!("{{issuer={:?}}}", verifier.issuer.url), u8::from(is_up));
    }
    out.text
}
