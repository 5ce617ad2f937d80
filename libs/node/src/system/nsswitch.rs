//! Reading `nsswitch.conf`, and editing it in place so that the rest of each line stays.

use std::ops::Range;

use anyhow::Result;
use bstr::{B, ByteSlice};

use super::vendor;
use crate::fs::read_if_present;

pub const PATH: &str = "/etc/nsswitch.conf";
pub const SERVICE: &str = "cache";

/// The databases that always get our service. An `initgroups:` line does only if it is there.
const DATABASES: [&str; 4] = ["passwd", "group", "shadow", "gshadow"];
pub const INITGROUPS: &str = "initgroups";

/// This database gets our service only where there is such a map.
pub const NETGROUP: &str = "netgroup";

const CONTINUE: &str = " [SUCCESS=continue]";

/// One line that names a database.
pub struct Line<'a> {
    text: &'a [u8],
    pub database: &'a [u8],
    /// Where a service can be added after all the others.
    end: usize,
    pub services: Vec<Service<'a>>,
}

pub struct Service<'a> {
    pub name: &'a [u8],
    /// The bracket after the name, if any.
    actions: &'a [u8],
    /// From the blanks before the name to the end of the actions.
    span: Range<usize>,
    name_end: usize,
}

impl Service<'_> {
    pub fn is_local(&self) -> bool {
        matches!(self.name, b"files" | b"compat")
    }

    pub fn is_ours(&self) -> bool {
        self.name == B(SERVICE)
    }

    /// Whether glibc asks no further service after this status.
    pub fn stops_on(&self, status: &str) -> bool {
        let words: Vec<_> =
            self.actions.fields_with(|c| "[]=".contains(c) || c.is_ascii_whitespace()).collect();
        let applies = |named: &[u8]| match named.strip_prefix(b"!") {
            Some(other) => !other.eq_ignore_ascii_case(B(status)),
            None => named.eq_ignore_ascii_case(B(status)),
        };
        let action = words.as_chunks().0.iter().rfind(|[named, _]| applies(named));
        action.map_or(status == "SUCCESS", |[_, action]| action.eq_ignore_ascii_case(b"return"))
    }
}

impl<'a> Line<'a> {
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let code = text.split_str("#").next()?.trim_ascii_end();
        // glibc ends the name at a colon or a blank, and needs no colon.
        let named = code.trim_ascii_start();
        let (database, rest) = named.split_at(named.find_byteset(": \t\r\x0c")?);
        let rest = rest.trim_ascii_start().strip_prefix(b":").unwrap_or(rest);
        let (mut at, mut services) = (code.len() - rest.len(), Vec::new());
        while at < code.len() {
            let rest = code[at..].trim_ascii_start();
            let (name, rest) = rest.split_at(rest.find_byteset("[ \t\r\x0c").unwrap_or(rest.len()));
            let name_end = code.len() - rest.len();
            let has_actions = rest.trim_ascii_start().starts_with(b"[");
            let actions =
                if has_actions { rest.split_inclusive(|&byte| byte == b']').next()? } else { b"" };
            let end = name_end + actions.len();
            services.push(Service { name, actions, span: at..end, name_end });
            at = end;
        }
        Some(Self { text, database, end: at, services })
    }

    /// The line that glibc uses for `database`.
    pub fn find(settings: &'a [u8], database: impl AsRef<[u8]>) -> Option<Self> {
        let mut lines = settings.lines_with_terminator().filter_map(Line::parse);
        lines.rfind(|line| line.database == database.as_ref())
    }

    pub fn services_as_written(&self) -> Option<&'a [u8]> {
        Some(self.text[self.services.first()?.span.start..self.end].trim_ascii())
    }

    pub fn has_newline(&self) -> bool {
        self.text.ends_with(b"\n")
    }

    pub fn position(&self) -> Option<usize> {
        self.services.iter().position(Service::is_ours)
    }

    pub fn local_position(&self) -> Option<usize> {
        self.services.iter().position(Service::is_local)
    }

    /// An earlier service after which glibc never gets to ours.
    pub fn blocker(&self) -> Option<&Service<'a>> {
        self.services[..self.position()?].iter().find(|service| service.stops_on("NOTFOUND"))
    }

    /// Why the line is a risk, if it has a service that asks a directory before ours is asked.
    pub fn earlier_directory_warning(&self) -> Option<String> {
        let earlier = self.services[..self.position()?].iter();
        let other =
            earlier.map(|service| service.name).find(|name| matches!(*name, b"sss" | b"ldap"))?;
        let (database, other) = (self.database.as_bstr(), other.as_bstr());
        Some(format!(
            "`{database}:` has `{other}` before `{SERVICE}`, so it answers first, and may still know a user who has left"
        ))
    }

    /// A service whose answer hides the groups that a later one knows, ours being one of the two.
    pub fn service_hiding_groups(&self) -> Option<&Service<'a>> {
        let last = self.position()?.min(self.services.len().checked_sub(2)?);
        self.services[..=last]
            .iter()
            .find(|service| self.database == B(INITGROUPS) && service.stops_on("SUCCESS"))
    }

    fn is_ours_to_edit(&self) -> bool {
        DATABASES.iter().chain([&INITGROUPS, &NETGROUP]).any(|name| self.database == B(name))
    }

    fn replacing(&self, span: Range<usize>, new: &[u8]) -> Vec<u8> {
        [&self.text[..span.start], new, &self.text[span.end..]].concat()
    }

    fn without_service(&self) -> Option<Vec<u8>> {
        Some(self.replacing(self.services[self.position()?].span.clone(), b""))
    }

    /// Returns the line with one fault mended, or `None` if it has none.
    fn improved(&self) -> Option<Vec<u8>> {
        let Some(position) = self.position() else { return Some(self.with_service()) };
        let local = self.local_position();
        if local.is_some_and(|local| {
            position < local || (self.blocker().is_some() && position != local + 1)
        }) {
            return self.without_service();
        }
        if let Some(blocker) = self.blocker().filter(|blocker| blocker.is_local()) {
            // The bracket moves behind our service, and so still ends the chain.
            let span = blocker.name_end..self.services[position].span.end;
            return Some(self.replacing(span, &ours_with(blocker.actions)));
        }
        let service = self.service_hiding_groups()?;
        let end = service.span.end;
        match service.actions {
            [.., b']'] => Some(self.replacing(end - 1..end, &B(CONTINUE).replace("[", ""))),
            [] => Some(self.replacing(end..end, B(CONTINUE))),
            _ => None,
        }
    }

    fn with_service(&self) -> Vec<u8> {
        let local = self.local_position().map(|position| &self.services[position]);
        let at = local.map_or(self.end, |local| local.span.end);
        // The services after `files [SUCCESS=merge]` must go on being merged.
        let merges = local.filter(|local| {
            at < self.end && local.actions.to_ascii_lowercase().contains_str("merge")
        });
        self.replacing(at..at, &ours_with(merges.map_or(b"", |local| local.actions)))
    }
}

/// The settings that are in force.
pub fn read() -> Result<Vec<u8>> {
    Ok(read_if_present(&vendor::in_force(PATH))?.unwrap_or_default())
}

/// Says why the program that asks for `database` opens none of its files. sudo, autofs and shadow's
/// tools each read that line by themselves, and go by the first. `asks` tells the services that it has.
pub fn why_files_are_unread(
    settings: &[u8],
    database: &str,
    asks: &dyn Fn(&[u8]) -> bool,
) -> Option<String> {
    let mut lines = (1..).zip(settings.lines()).filter_map(|(at, it)| Some((at, Line::parse(it)?)));
    let (number, line) = lines.find(|(_, it)| it.database.eq_ignore_ascii_case(B(database)))?;
    let is_files = |it: &&Service<'_>| it.name.eq_ignore_ascii_case(b"files");
    let mut earlier =
        line.services.iter().take_while(|it| !is_files(it)).filter(|it| asks(it.name));
    // shadow's tools take one service alone.
    let has_files = line.services.iter().any(|it| is_files(&it)) && database != "subid";
    let services = line.services_as_written()?.as_bstr();
    earlier.any(|it| !has_files || it.stops_on("NOTFOUND")).then(|| {
        format!(
            "{}:{number} has `{database}: {services}`; put `files` first",
            vendor::in_force(PATH).display()
        )
    })
}

/// Whether this machine takes its users from the cache.
pub fn uses_the_cache() -> bool {
    let settings = read().unwrap_or_default();
    Line::find(&settings, "passwd").is_some_and(|line| line.position().is_some())
}

fn ours_with(actions: &[u8]) -> Vec<u8> {
    [b" ", B(SERVICE), actions].concat()
}

fn with_newline(text: &[u8]) -> Vec<u8> {
    [text.strip_suffix(b"\n").unwrap_or(text), b"\n"].concat()
}

/// `settings` with our service after `files` for every database.
pub fn enabled(settings: &[u8], has_netgroups: bool) -> Vec<u8> {
    let needs_service =
        |line: &Line<'_>| line.is_ours_to_edit() && (has_netgroups || line.database != B(NETGROUP));
    let enabled_line = |text: &[u8]| {
        let Some(line) = Line::parse(text).filter(needs_service) else {
            return text.to_owned();
        };
        // glibc ignores a last line that has no newline.
        let mut text = with_newline(text);
        // Each step mends one service. The bound is for brackets that glibc would reject too.
        for _ in 0..3 * line.services.len() + 3 {
            let Some(better) = Line::parse(&text).and_then(|line| line.improved()) else { break };
            text = better;
        }
        text
    };
    let mut result: Vec<_> = settings.lines_with_terminator().flat_map(enabled_line).collect();
    for database in DATABASES.into_iter().chain(has_netgroups.then_some(NETGROUP)) {
        if Line::find(&result, database).is_none() {
            // Without a line of their own, shadow uses the services of passwd and gshadow those of group.
            let model = Line::find(&result, if database == "shadow" { "passwd" } else { "group" });
            let inherited = model
                .filter(|_| database.ends_with("shadow"))
                .map(|line| bstr::join(" ", line.services.iter().map(|service| service.name)));
            let services = inherited.unwrap_or(format!("files {SERVICE}").into());
            let newline = if result.is_empty() || result.ends_with(b"\n") { "" } else { "\n" };
            result.extend([B(newline), B(database), b": ", &services, b"\n"].concat());
        }
    }
    result
}

/// `settings` with SSSD's service gone from every line.
pub fn without_sss(settings: &[u8]) -> Vec<u8> {
    let without =
        |text: &[u8]| {
            let line = Line::parse(text)?;
            let sss = line.services.iter().find(|it| it.name == b"sss")?;
            Some(line.replacing(
                sss.span.clone(),
                if line.services.len() == 1 { b" files" } else { b"" },
            ))
        };
    settings.lines_with_terminator().flat_map(|text| without(text).unwrap_or(text.into())).collect()
}

/// `current` without what was done in turning `before` into `after`, but with what others have
/// done since.
pub fn reverted(current: &[u8], before: &[u8], after: &[u8]) -> Vec<u8> {
    if current == after {
        return before.to_owned();
    }
    let reverted_line = |text: &[u8]| {
        let had_sss = |it: &Line<'_>| {
            let has = |settings| {
                Line::find(settings, it.database)
                    .is_some_and(|it| it.services.iter().any(|it| it.name == b"sss"))
            };
            has(before) && !has(after)
        };
        let Some(line) = Line::parse(text).filter(|it| it.is_ours_to_edit() || had_sss(it)) else {
            return text.to_owned();
        };
        let lines_of = |settings| {
            <[u8]>::lines_with_terminator(settings).filter(|text| {
                Line::parse(text).is_some_and(|other| other.database == line.database)
            })
        };
        if let Some(place) = lines_of(after).position(|written| written == text) {
            return lines_of(before).nth(place).map(with_newline).unwrap_or_default();
        }
        let [original, written] =
            [before, after].map(|settings| Line::find(settings, line.database));
        let was_added = |is_in: fn(&Line<'_>) -> bool| {
            written.as_ref().is_some_and(is_in) && !original.as_ref().is_some_and(is_in)
        };
        let text = line
            .without_service()
            .filter(|_| was_added(|line| line.position().is_some()))
            .unwrap_or(text.to_owned());
        if was_added(|line| line.text.contains_str(CONTINUE)) {
            text.replace(CONTINUE, "")
        } else {
            text
        }
    };
    current.lines_with_terminator().flat_map(reverted_line).collect()
}

#[cfg(test)]
mod tests {
    fn enabled(settings: &str) -> String {
        String::from_utf8(super::enabled(settings.as_bytes(), false)).unwrap()
    }

    fn reverted(current: &str, before: &str, after: &str) -> String {
        let [current, before, after] = [current, before, after].map(str::as_bytes);
        String::from_utf8(super::reverted(current, before, after)).unwrap()
    }

    #[test]
    fn a_line_gets_the_service_and_keeps_its_meaning() {
        for (before, after) in [
            ("passwd:  files systemd # cache\n", "passwd:  files cache systemd # cache\n"),
            ("passwd:\tcompat\r\n", "passwd:\tcompat cache\r\n"),
            ("passwd: files", "passwd: files cache\n"),
            ("passwd files sss\n", "passwd files cache sss\n"),
            ("passwd: sss\n", "passwd: sss cache\n"),
            ("passwd: files sss cache\n", "passwd: files sss cache\n"),
            ("passwd: cache files\n", "passwd: files cache\n"),
            (
                "passwd: files [NOTFOUND=return] ldap\n",
                "passwd: files cache [NOTFOUND=return] ldap\n",
            ),
            (
                "passwd: files [ !UNAVAIL = return ] cache\n",
                "passwd: files cache [ !UNAVAIL = return ]\n",
            ),
            (
                "passwd: files sss [notfound=return] cache\n",
                "passwd: files cache sss [notfound=return]\n",
            ),
            (
                "group: files [SUCCESS=merge] systemd\n",
                "group: files [SUCCESS=merge] cache [SUCCESS=merge] systemd\n",
            ),
            ("initgroups: files\n", "initgroups: files [SUCCESS=continue] cache\n"),
            ("initgroups: files cache\n", "initgroups: files [SUCCESS=continue] cache\n"),
            (
                "initgroups: files sss\n",
                "initgroups: files [SUCCESS=continue] cache [SUCCESS=continue] sss\n",
            ),
            (
                "initgroups: files [UNAVAIL=return]\n",
                "initgroups: files [UNAVAIL=return SUCCESS=continue] cache\n",
            ),
            ("#passwd: files\n", "#passwd: files\n"),
            ("hosts: files dns\n", "hosts: files dns\n"),
        ] {
            let all = enabled(before);
            assert_eq!(all.split_inclusive('\n').next(), Some(after));
            assert_eq!(enabled(&all), all);
            assert_eq!(reverted(&all, before, &all), before);
        }
    }

    #[test]
    fn a_line_that_leads_past_the_files_is_named() {
        for (settings, database, is_unread) in [
            ("passwd: sss", "sudoers", false),
            ("sudoers: sss files", "sudoers", false),
            ("sudoers: FILES sss\nsudoers: sss", "sudoers", false),
            ("sudoers: unknown", "sudoers", false),
            ("#\nSudoers:\tsss # files", "sudoers", true),
            ("sudoers: sss [NOTFOUND=return] files", "sudoers", true),
            ("subid: files sss", "subid", false),
            ("subid: sss files", "subid", true),
        ] {
            let why =
                super::why_files_are_unread(settings.as_bytes(), database, &|it| it == b"sss");
            assert_eq!(why.is_some(), is_unread, "{settings}");
        }
    }

    #[test]
    fn missing_lines_get_the_services_that_they_borrowed() {
        assert_eq!(
            enabled("passwd: files sss\nhosts: dns"),
            "passwd: files cache sss\nhosts: dns\ngroup: files cache\nshadow: files cache sss\ngshadow: files cache\n"
        );
    }

    #[test]
    fn reverting_after_a_repair_loses_no_line() {
        let before = "passwd: files\ngroup: files\n";
        let added = "hosts: dns\nnetgroup: nis\ninitgroups: files sss\n";
        let drifted = enabled(before) + added;
        let (before, after) = (reverted(&drifted, before, &enabled(before)), enabled(&drifted));
        assert_eq!(
            reverted(&format!("{after}# new\n"), &before, &after),
            format!("passwd: files\ngroup: files\n{added}# new\n")
        );
    }

    #[test]
    fn reverting_keeps_what_others_have_done() {
        let before = "passwd: files\ngroup: files cache\nshadow: files\ninitgroups: files\n";
        let after = enabled(before);
        let current = after
            .replace("passwd: files cache", "passwd: files cache sss")
            .replace("continue] cache", "continue] cache sss")
            + "hosts: dns\n";
        assert_eq!(
            reverted(&current, before, &after),
            "passwd: files sss\ngroup: files cache\nshadow: files\ninitgroups: files sss\nhosts: dns\n"
        );
    }
}
