//! The shadow map. Every user has a line, since pam_unix refuses one who has the password `x` and none.

use std::io::Write;

use anyhow::Result;
use nsscache_common::Map;

use crate::progress::Summary;
use crate::resolve::{Inputs, Users, breaks_a_line};
use crate::source::directory::Shadow;

pub fn render(inputs: &Inputs<'_>, users: &Users<'_>, shadows: &[Shadow]) -> Result<Vec<u8>> {
    let switch = |key, default| inputs.by_rank(Map::Shadow, |it| it.switch(key, default));
    let has_ageing = switch("shadow_ageing", true)?;
    let zero_is_never = switch("shadow_expire_zero_is_never", false)?;
    let (mut text, mut summary) = (Vec::new(), Summary::of("user"));
    for (user, shadow) in users.with_own(shadows, |shadow| &shadow.origin) {
        let (rank, label) = (usize::from(user.claim.rank), || user.claim.label("user"));
        let mut numbers = shadow.and_then(|shadow| shadow.numbers).unwrap_or_default();
        let [ageing @ .., expire, _] = &mut numbers;
        let [_, _, max, ..] = ageing;
        // Directories write 0 for no limit, which pam_unix reads as a password that lasts a day.
        *max = max.filter(|&days| days != 0);
        if !has_ageing[rank] {
            ageing.fill(None);
        }
        *expire = expire.filter(|&day| day != 0 || !zero_is_never[rank]);
        if *expire == Some(0) && user.disabled.is_none() {
            let cause =
                "locked by an expiry of 0; if that means never, set shadow_expire_zero_is_never";
            summary.add(cause, label);
        }
        *expire = user.disabled.map(|_| 1).or(expire.iter().copied().chain(user.expires).min());

        // An empty hash would mean that no password is needed.
        let hash = shadow.and_then(|shadow| shadow.password.as_deref());
        let sound_hash = hash.filter(|hash| !hash.is_empty() && !breaks_a_line(hash));
        if hash != sound_hash {
            summary.add("dropped the password hash, which is empty or malformed", label);
        }
        text.extend([&user.claim.name, &b":"[..], sound_hash.unwrap_or(b"*")].concat());
        for number in numbers {
            text.push(b':');
            number.iter().try_for_each(|number| write!(text, "{number}"))?;
        }
        text.push(b'\n');
    }
    summary.report(inputs.progress);
    Ok(text)
}
