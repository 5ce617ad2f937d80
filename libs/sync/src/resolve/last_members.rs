//! The members of a group, where an older entry or an absent user has a say in them.

use std::cell::OnceCell;

use foldhash::HashMap;
use nsscache_common::Map;
use nsscache_generation::named_lines;

use super::held::UNKNOWN_ORIGIN;
use super::inputs::Inputs;
use super::members::{Listing, Resolver};
use super::users::Users;
use crate::source::directory::{Age, Group, User};

pub struct LastMembers<'a> {
    inputs: &'a Inputs<'a>,
    users: &'a Users<'a>,
    has_absent_users: bool,
    lines: OnceCell<HashMap<&'a [u8], &'a [u8]>>,
}

impl<'a> LastMembers<'a> {
    pub fn new(inputs: &'a Inputs<'a>, users: &'a Users<'a>) -> Self {
        let has_absent_users = users.accepted.iter().any(|user| user.claim.age == Age::Absent);
        Self { inputs, users, has_absent_users, lines: OnceCell::new() }
    }

    /// Gives the sorted names, and whether the server's entries would give others.
    pub fn members_of(&self, resolver: &mut Resolver<'a>, at: usize) -> (Vec<&'a [u8]>, bool) {
        let (mut listing, name) = (resolver.list(at, &|_| None), &resolver.groups[at].claim.name);
        let mut is_older = false;
        if listing.has_suspects || listing.has_replaced {
            // An older entry says nothing. One of unknown age may still take a member out.
            let instead = |group: &Group| match group.claim.age {
                Age::Older => Some(self.of(&group.claim.name).unwrap_or_default()),
                Age::Unproven => self.of(&group.claim.name).map(|_| Vec::new()),
                Age::Replaced => Some(Vec::new()),
                Age::Unknown | Age::Changed | Age::Unchanged | Age::Absent => None,
            };
            let mut believed = resolver.list(at, &instead).names;
            let last = self.of(name).unwrap_or_default();
            believed.extend(last.into_iter().filter(|it| listing.names.binary_search(it).is_ok()));
            believed.sort_unstable();
            believed.dedup();
            is_older = listing.has_suspects && believed != listing.names;
            listing.names = believed;
        }
        (
            if self.has_absent_users {
                self.with_absent_users(name, listing)
            } else {
                listing.names
            },
            is_older,
        )
    }

    /// An absent user joins no group. She stays in one that lists her, or may mean her.
    fn with_absent_users(&self, group: &[u8], listing: Listing<'a>) -> Vec<&'a [u8]> {
        let Listing { mut names, has_unknown_entries, is_primary, .. } = listing;
        let absent = |name: &[u8]| self.users.named(name).filter(|it| it.claim.age == Age::Absent);
        let mut last = self.of(group).unwrap_or_default();
        last.sort_unstable();
        names.retain(|name| absent(name).is_none() || last.binary_search(name).is_ok());
        let may_be_meant = |user: &User| {
            let has_no_origin =
                user.claim.origin.ends_with(&[UNKNOWN_ORIGIN, &user.claim.name].concat());
            user.disabled.is_none() && (is_primary || (has_unknown_entries && has_no_origin))
        };
        names.extend(last.into_iter().filter(|name| absent(name).is_some_and(may_be_meant)));
        names.sort_unstable();
        names.dedup();
        names
    }

    fn of(&self, group: &[u8]) -> Option<Vec<&'a [u8]>> {
        let lines = self.lines.get_or_init(|| {
            named_lines(Map::Group, self.inputs.previous.text(Map::Group)).collect()
        });
        Some(Map::Group.keys(lines.get(group)?).ok()?.members.collect())
    }
}
