//! From a token to a user and her groups, the same way for every service.

pub mod cache;
mod claims;
pub mod facts;

use std::sync::{Arc, PoisonError, RwLock};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use nsscache_common::access::{self, Door, Facts};
use nsscache_common::count;
use nsscache_generation::policy::Issuer;
use nsscache_node::policy::Rules;

use crate::flags::Sources;
use crate::output::{FaultLog, log, warning};
use crate::token::{self, Claims, Verifier};
use cache::Cache;
use facts::{Member, Snapshot, WarmFacts};

const REREAD_PERIOD: Duration = Duration::from_millis(500);

/// A reading of the policy that hangs must not keep old rules in force.
const MAX_VIEW_AGE: Duration = Duration::from_secs(30);

pub struct Authenticator {
    door: Door,
    cache: Cache<'static>,
    view: RwLock<Arc<View>>,
}

pub struct View {
    pub rules: Rules,
    pub verifiers: Arc<[Verifier]>,
    snapshot: Result<Snapshot, String>,
    made: Instant,
}

pub struct User {
    pub account: String,
    /// It has the issuer's prefix, as her groups have.
    pub name: String,
    pub uid: Option<u32>,
    pub groups: Vec<String>,
}

pub struct Grant {
    pub user: User,
    pub issuer: String,
    claims: Claims,
}

pub struct Refusal {
    pub why: String,
    /// These two only once they are known to be true.
    pub issuer: Option<String>,
    pub user: Option<String>,
}

impl From<String> for Refusal {
    fn from(why: String) -> Self {
        Self { why, issuer: None, user: None }
    }
}

impl Authenticator {
    /// It follows the policy for as long as the process lives.
    pub fn start(sources: Sources, door: Door) -> Result<&'static Self> {
        let sources: &Sources = Box::leak(sources.into());
        let view = View::new(sources, sources.rules()?, None);
        let this =
            Self { door, cache: Cache::new(sources.places()), view: RwLock::new(view.into()) };
        let this: &Self = Box::leak(this.into());
        thread::spawn(move || this.keep_reading(sources));
        Ok(this)
    }

    pub async fn authenticate(&self, token: &str) -> Result<Grant, Refusal> {
        let url = token::claimed_issuer(token)?;
        let verified = self.view().verifier(&url)?.verify(token).await;
        let claims = verified.map_err(|why| Refusal { issuer: Some(url.clone()), ..why.into() })?;
        Ok(Grant { user: self.identify(&url, &claims)?, issuer: url, claims })
    }

    /// Why what has been granted would no longer be. The end of its token is no such reason.
    pub fn revocation(&self, grant: &Grant) -> Option<String> {
        let (then, now) = match self.identify(&grant.issuer, &grant.claims) {
            Ok(now) => (&grant.user, now),
            Err(refusal) => return Some(refusal.why),
        };
        if (&now.name, now.uid) != (&then.name, then.uid) {
            return Some(format!("the token no longer stands for the same {}", then.name));
        }
        let lost = then.groups.iter().find(|group| now.groups.binary_search(group).is_err())?;
        Some(format!("{} is no longer in {lost}", then.name))
    }

    pub fn view(&self) -> Arc<View> {
        self.view.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Why everybody is refused, if so.
    pub fn fault(&self) -> Option<String> {
        let view = self.view();
        let check = |it| {
            access::check_maps(&WarmFacts::new(&self.cache, it))
                .and(self.cache.identities())
                .map_err(|it| it.message)
        };
        view.snapshot().and_then(check).err()
    }

    /// By the rules of this moment, since a wait for keys may have outlasted others.
    fn identify(&self, url: &str, claims: &Claims) -> Result<User, Refusal> {
        let view = self.view();
        let issuer = &view.verifier(url)?.issuer;
        let refusal = |why: String| Refusal { issuer: Some(url.into()), ..why.into() };
        let name = &*self.account_of(issuer, claims).map_err(refusal)?;
        let prefixed = |name: &str| [&issuer.prefix, name].concat();
        let member = self.admit(&view, issuer, name, claims);
        let member =
            member.map_err(|why| Refusal { user: Some(prefixed(name)), ..refusal(why) })?;
        let mut groups = member.groups;
        groups.retain(|group| claims::is_a_name(group));
        groups.iter_mut().for_each(|group| group.insert_str(0, issuer.groups_prefix()));
        Ok(User { account: name.into(), name: prefixed(name), uid: member.uid, groups })
    }

    fn account_of(&self, issuer: &Issuer, claims: &Claims) -> Result<String, String> {
        let (value, identities) =
            (claims::subject(issuer, claims)?, self.cache.identities().map_err(|it| it.message)?);
        // A map that cannot be read refuses her in the next step.
        let is_account =
            |name: &str| self.cache.files.account(name.as_bytes()).is_ok_and(|it| it.is_some());
        let name = identities.account_of(issuer, value, &is_account)?;
        claims::is_a_name(name).then(|| name.into()).ok_or_else(|| format!("{name:?} is no name"))
    }

    fn admit(
        &self,
        view: &View,
        issuer: &Issuer,
        name: &str,
        claims: &Claims,
    ) -> Result<Member, String> {
        if !claims::has_audience(issuer, claims) {
            return Err("the token is for none of the `audiences`".into());
        }
        if claims::lacks_groups(issuer, claims) && !view.rules.kubernetes.denied_groups.is_empty() {
            return Err(
                "the token has too many groups to list them, and the policy denies some".into()
            );
        }
        let facts = WarmFacts::new(&self.cache, view.snapshot()?);
        let token_groups = &claims::groups(issuer, claims)?;
        let user = access::User::with_token(name, token_groups, issuer.admit_unknown);
        facts.decide(user, self.door).map_err(|refusal| refusal.about(name))
    }

    fn keep_reading(&self, sources: &Sources) {
        let (mut of_policy, mut of_cache) = (FaultLog::default(), FaultLog::default());
        loop {
            let old = self.view();
            let rules = match sources.rules_if_any(&|_| {}) {
                Ok(Some(rules)) => rules,
                // `disable` takes the denied users away too, so its issuers must not stay.
                Ok(None) => Rules { name: "none".into(), ..Rules::default() },
                Err(error) => Rules { failure: Some(format!("{error:#}")), ..old.rules.clone() },
            };
            let failure = rules.failure.as_ref();
            let failure = failure.map(|why| {
                format!("the last good policy stays in force where the latest is faulty: {why}")
            });
            of_policy.note(failure, "the latest policy is in force again");
            let new = View::new(sources, rules, Some(&old)).into();
            *self.view.write().unwrap_or_else(PoisonError::into_inner) = new;
            let fault = self.fault().map(|why| format!("everybody is refused: {why}"));
            of_cache.note(fault, "the maps can be read again");
            thread::sleep(REREAD_PERIOD);
        }
    }
}

impl View {
    fn new(sources: &Sources, rules: Rules, old: Option<&Self>) -> Self {
        let issuers = &rules.kubernetes.issuers;
        if old.is_none_or(|old| old.rules.name != rules.name) {
            log(&format!("policy {}: {}", rules.name, count(issuers.len(), "issuer")));
            if issuers.is_empty() {
                warning("no item with an [[issuer]] selects these labels, so nobody gets in");
            }
        }
        let verifiers = match old {
            Some(old) if old.rules.kubernetes.issuers == *issuers => old.verifiers.clone(),
            _ => {
                let earlier = old.map_or(&[][..], |old| &old.verifiers);
                issuers.iter().map(|issuer| Verifier::new(issuer.clone(), earlier)).collect()
            }
        };
        let snapshot = Snapshot::read(sources.places(), &rules);
        Self { rules, verifiers, snapshot, made: Instant::now() }
    }

    /// The seconds since the directory was last read, if that is known.
    pub fn age_of_maps(&self) -> Option<u64> {
        access::age_of_maps(self.snapshot().ok()?.read_at, SystemTime::now())
    }

    fn verifier(&self, url: &str) -> Result<&Verifier, String> {
        let found = self.verifiers.iter().find(|it| it.issuer.url == url);
        found.ok_or_else(|| format!("the policy has no issuer {:?}", claims::shortened(url)))
    }

    fn snapshot(&self) -> Result<&Snapshot, String> {
        if self.made.elapsed() > MAX_VIEW_AGE {
            return Err("reading the policy hangs".into());
        }
        self.snapshot.as_ref().map_err(String::clone)
    }
}
