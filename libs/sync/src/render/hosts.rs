//! The host map: for each user, the nodes that her entry names.

use crate::progress::Summary;
use crate::resolve::{Inputs, Users, breaks_a_line};
use crate::source::directory::Origin;
use crate::source::list::List;

const MAX_BYTES: usize = 64 << 10;

pub fn render(inputs: &Inputs<'_>, users: &Users<'_>, fetched: &[(Origin, List)]) -> Vec<u8> {
    let (mut text, mut summary) = (Vec::new(), Summary::of("user"));
    for (user, own) in users.with_own(fetched, |(origin, _)| origin) {
        let Some((_, values)) = own else { continue };
        let mut hosts: Vec<_> = values.iter().map(<[u8]>::trim_ascii).collect();
        hosts.sort_unstable();
        // Dropping just the faulty value could drop a `!`.
        if values.bytes() > MAX_BYTES
            || hosts.iter().any(|it| it.contains(&b',') || breaks_a_line(it))
        {
            let cause = "given no host, since a value holds a comma, a colon or a control character, or all take over 64 KiB";
            summary.add(cause, || user.claim.label("user"));
            hosts.clear();
        }
        if hosts.iter().any(|it| it.contains(&b'[')) {
            let cause = "has a host with a range in brackets, which admits to no node, and after a ! rules out all that start so";
            summary.add(cause, || user.claim.label("user"));
        }
        text.extend([&user.claim.name, &b":"[..], &hosts.join(&b','), b"\n"].concat());
    }
    summary.report(inputs.progress);
    text
}
