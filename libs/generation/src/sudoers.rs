//! Keeping as much of a sudoers text as can be written, without ever granting more than all of it.

use anyhow::Result;
use nsscache_common::Escaped;
use nsscache_common::record::{Record, SudoRule, lines};

/// Checks a sudoers text, and says why it is refused.
pub type Visudo<'a> = &'a dyn Fn(&[u8]) -> Result<()>;

/// A rule that went without one of these options would let in more than its role does.
const CONDITIONS: [&str; 4] = ["rootpw", "targetpw", "runaspw", "requiretty"];

/// Each refused line takes several runs of visudo to find. Past this, whole parts go unsearched.
const MAX_SEARCHED: usize = 100;

#[derive(Clone)]
pub struct Refused {
    pub line: Vec<u8>,
    pub why: String,
}

/// Gives the text without the lines that visudo refuses, and those lines. If visudo does not run,
/// only the lines of `checked` pass, which it has taken before.
pub fn without_refused(text: &[u8], visudo: Visudo<'_>, checked: &[u8]) -> (Vec<u8>, Vec<Refused>) {
    if visudo(text).is_ok() {
        return (text.into(), Vec::new());
    }
    let is_checked = |part: &[u8]| lines(part).all(|it| lines(checked).any(|old| old == it));
    let broken = why_broken(visudo);
    let check = |part: &[u8]| match &broken {
        None => visudo(part).map_err(|why| first_line(&why)),
        Some(why) => is_checked(part).then_some(()).ok_or_else(|| first_line(why)),
    };
    let (mut all, mut refused) = (Vec::from_iter(lines(text).map(Vec::from)), Vec::new());
    // The lines that take a denial's place have to pass too.
    loop {
        let mut found = Vec::new();
        find_refused(&all, 0, &check, &mut found);
        if found.is_empty() {
            // Lines can be faulty only together, as an alias that is defined twice is.
            let Err(why) = check(&all.concat()) else { return (all.concat(), refused) };
            found.extend((0..all.len()).map(|at| (at, why.clone())));
        }
        refused.extend(
            found.iter().map(|(at, why)| Refused { line: all[*at].clone(), why: why.clone() }),
        );
        let unmet = found.iter().map(|(at, _)| &all[*at]).filter(|line| is_a_condition(line));
        let unmet = Vec::from_iter(unmet.filter_map(|line| Some(role_of(line)?.to_vec())));
        let mut kept = Vec::new();
        for (at, line) in all.into_iter().enumerate() {
            let is_unmet = role_of(&line).is_some_and(|role| unmet.iter().any(|it| it == role));
            if !is_unmet && found.iter().all(|it| it.0 != at) {
                kept.push(line);
            } else if denies(&line) {
                withhold(&mut kept, &users_of(&line).0);
            }
        }
        all = kept;
    }
}

/// Says why visudo passes nothing at all.
pub fn why_broken(visudo: Visudo<'_>) -> Option<anyhow::Error> {
    visudo(b"# A text with no rules\n").err()
}

/// Takes the grants of `earlier` from these users, in place of a denial that cannot be written.
/// The users are written as in a rule. It leaves alone whatever the machine's own files grant.
pub fn withhold(earlier: &mut Vec<Vec<u8>>, users: &[&[u8]]) {
    let users = Vec::from_iter(users.iter().filter(|user| !user.starts_with(b"!")));
    if users.is_empty() {
        return;
    }
    let is_plain = |it: &[u8]| {
        it.iter().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-'))
    };
    earlier.retain_mut(|line| {
        if commands_of(line).all(is_denial) {
            return true;
        }
        let (own, end) = users_of(line);
        let may_meet =
            |user: &&&&[u8]| own.iter().any(|it| it == **user || !is_plain(it) || !is_plain(user));
        let negated =
            Vec::from_iter(users.iter().filter(may_meet).flat_map(|it| [b", !", **it].concat()));
        let is_gone =
            users.iter().any(|it| **it == b"ALL") || own.iter().all(|it| users.contains(&it));
        line.splice(end..end, negated);
        !is_gone
    });
}

pub fn denies(line: &[u8]) -> bool {
    commands_of(line).any(is_denial)
}

pub fn role_of(line: &[u8]) -> Option<&[u8]> {
    SudoRule::parse(line).ok().map(|it| it.role)
}

/// Whether it asks something of one role's users.
pub fn is_a_condition(line: &[u8]) -> bool {
    let rule = SudoRule::parse(line).map_or(&[][..], |it| it.rule);
    let last = rule.rsplit(|&byte| byte == b' ').next().unwrap_or_default();
    rule.starts_with(b"Defaults:") && CONDITIONS.iter().any(|it| it.as_bytes() == last)
}

/// `part` starts at `first` among all the lines.
fn find_refused(
    part: &[Vec<u8>],
    first: usize,
    check: &dyn Fn(&[u8]) -> Result<(), String>,
    found: &mut Vec<(usize, String)>,
) {
    let Err(why) = check(&part.concat()) else { return };
    if part.len() > 1 && found.len() < MAX_SEARCHED {
        let (one, other) = part.split_at(part.len() / 2);
        find_refused(one, first, check, found);
        return find_refused(other, first + one.len(), check, found);
    }
    found.extend((first..first + part.len()).map(|at| (at, why.clone())));
}

fn first_line(error: &anyhow::Error) -> String {
    Escaped(format!("{error:#}").lines().next().unwrap_or_default().as_bytes()).to_string()
}

/// The bytes that have their special meaning, with their positions.
fn unquoted(text: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    text.iter().copied().enumerate().filter(move |&(_, byte)| {
        let was_escaped = std::mem::take(&mut is_escaped);
        is_escaped = byte == b'\\' && !was_escaped;
        is_quoted ^= byte == b'"' && !was_escaped;
        !was_escaped && !is_quoted
    })
}

/// The users at the start of a rule as they are written, and where they end.
fn users_of(line: &[u8]) -> (Vec<&[u8]>, usize) {
    let (mut users, mut start) = (Vec::new(), 0);
    for (at, byte) in unquoted(line).filter(|it| b", \t".contains(&it.1)) {
        users.extend((at > start).then(|| &line[start..at]));
        if byte != b',' && at > start && !line[at..].trim_ascii_start().starts_with(b",") {
            return (users, at);
        }
        start = at + 1;
    }
    (users, line.len())
}

/// Each comes with the tags before it. A line that is no rule has none.
fn commands_of(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let rule = SudoRule::parse(line).map_or(&[][..], |it| it.rule);
    let after = |text, sign| unquoted(text).find(|it| it.1 == sign).map(|(at, _)| at + 1);
    let rest = after(rule, b'=').filter(|_| !rule.starts_with(b"Defaults"));
    let rest = rest.map(|at| rule[at..].trim_ascii_start());
    let rest = rest.map(|it| &it[after(it, b')').filter(|_| it.starts_with(b"(")).unwrap_or(0)..]);
    rest.into_iter().flat_map(|rest| {
        let commas =
            rest.iter().enumerate().filter(|&(at, &it)| it == b',' && !rest[..at].ends_with(b"\\"));
        let mut start = 0;
        commas
            .map(|it| it.0)
            .chain([rest.len()])
            .map(move |end| &rest[std::mem::replace(&mut start, end + 1)..end])
    })
}

/// Its `!` stands before the path, which an argument's does not.
fn is_denial(command: &[u8]) -> bool {
    let mut words = command.split(|&byte| byte == b' ');
    words.find(|word| matches!(word, [b'!' | b'/' | b'^', ..])).is_some_and(|it| it[0] == b'!')
}

#[cfg(test)]
mod tests {
    use anyhow::ensure;

    use super::*;

    fn visudo(text: &[u8]) -> Result<()> {
        ensure!(!text.windows(3).any(|it| it == b"BAD"), "a fault");
        Ok(())
    }

    fn kept(text: &str) -> String {
        String::from_utf8(without_refused(text.as_bytes(), &visudo, b"").0).unwrap()
    }

    #[test]
    fn a_refused_grant_goes_alone() {
        let good = "ann ALL = (ALL, !root) /bin/a !x\n";
        assert_eq!(kept(&format!("{good}ann ALL = (ALL, !root) /bin/BAD\nDefaults BAD\n")), good);
    }

    #[test]
    fn a_refused_denial_takes_its_users_out_of_the_grants_before_it() {
        let text = "ann ALL = ALL\nbob ALL = ALL\n\"%a b\", cy ALL = ALL\nALL ALL = !/bin/a\n\
                    ann, %x, !bob ALL = NOPASSWD: !/bin/BAD\nann ALL = /bin/later\n";
        let expected = "bob, !%x ALL = ALL\n\"%a b\", cy, !ann, !%x ALL = ALL\nALL ALL = !/bin/a\n\
                        ann ALL = /bin/later\n";
        assert_eq!(kept(text), expected);
        assert_eq!(kept("ann ALL = ALL\nALL ALL = ALL, !/bin/BAD\n"), "");
        assert_eq!(kept("%a ALL = ALL\nBAD ALL = !ALL\n"), "");
    }

    #[test]
    fn a_refused_condition_takes_its_role_along() {
        let other = "bob ALL = ALL # sudoRole b\n";
        let text = "ann ALL = ALL # sudoRole a\nDefaults:BAD requiretty # sudoRole a\n";
        assert_eq!(kept(&format!("{other}{text}")), other);
    }

    #[test]
    fn without_a_visudo_only_lines_that_it_has_taken_stay() {
        let (old, new) = (b"ann ALL = ALL\nbob ALL = ALL\n", b"bob ALL = ALL\ncy ALL = ALL\n");
        let (text, refused) = without_refused(new, &|_| anyhow::bail!("no room"), old);
        assert_eq!((&text[..], &refused[0].why[..]), (&b"bob ALL = ALL\n"[..], "no room"));
    }

    #[test]
    fn any_number_of_refused_lines_ends_with_a_text_that_passes() {
        let text = kept(&"ann ALL = /bin/a\nbob ALL = /bin/BAD\n".repeat(300));
        assert!(text.starts_with("ann ALL") && !text.contains("BAD"));
    }
}
