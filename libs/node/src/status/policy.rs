//! What `status` and `doctor` report of the policy.

use std::time::{Duration, SystemTime};

use nsscache_common::{Places, access};
use nsscache_generation::policy::Labels;
use serde::Serialize;

#[derive(Serialize)]
pub struct PolicyStatus {
    pub name: String,
    pub items: Vec<String>,
    pub labels: Labels,
    pub max_age_seconds: Option<u64>,
    pub denied: Vec<String>,
    /// The files that are not as the policy has them.
    pub drift: Vec<String>,
    /// The ways to log in that the policy does not cover.
    pub gaps: Vec<String>,
    pub failure: Option<String>,
}

impl PolicyStatus {
    /// Returns the problems, and then the warnings.
    pub fn findings(&self, places: Places<'_>) -> (Vec<String>, Vec<String>) {
        let drifted = self.drift.iter().map(|path| format!("{path} has drifted from the policy"));
        let failed = self
            .failure
            .iter()
            .map(|why| format!("the latest policy is not wholly in force: {why}"));
        let (mut problems, mut warnings) =
            (Vec::from_iter(drifted.chain(failed)), self.gaps.clone());
        let Some(limit) = self.max_age_seconds else { return (problems, warnings) };
        let in_words = |seconds| humantime::format_duration(Duration::from_secs(seconds));
        let age = access::age_of_maps(access::read_at(places), SystemTime::now());
        match age.filter(|&age| age <= limit) {
            None => problems.push(format!(
                "the maps are past the policy's max_age of {}, so directory users cannot log in",
                in_words(limit)
            )),
            Some(age) if age >= limit.div_ceil(2) => warnings.push(format!(
                "the maps reach the policy's max_age in {}; directory users then cannot log in",
                in_words(limit - age)
            )),
            Some(_) => {}
        }
        (problems, warnings)
    }
}
