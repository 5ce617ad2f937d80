//! nscd's requests and replies. Numbers are native and of 32 bits, and lengths count the NUL.

use std::ffi::{CStr, CString};

use crate::system::name_service::{self, Group, User, Wanted};
use crate::system::nscd::{INVALIDATE, VERSION};

/// glibc's own limit.
const MAX_KEY_BYTES: usize = 1024;
pub const MAX_REQUEST_BYTES: usize = 12 + MAX_KEY_BYTES;

/// musl makes an error of it, and glibc asks its own modules.
const FAILED: u32 = u32::MAX;

#[derive(Clone)]
pub enum Request {
    User(Wanted),
    Group(Wanted),
    GroupsOf(CString),
    Invalidate,
}

pub enum Parsed {
    Incomplete,
    /// This is, for instance, a request for hosts or for a shared map. After a hang-up the client does without.
    Unserved,
    Whole(Request),
}

pub fn parse(bytes: &[u8]) -> Parsed {
    let Some(head) = bytes.as_chunks().0.first_chunk() else { return Parsed::Incomplete };
    let [version, kind, length] = head.map(u32::from_ne_bytes);
    if version != VERSION || length as usize > MAX_KEY_BYTES {
        return Parsed::Unserved;
    }
    let Some(key) = bytes.get(12..12 + length as usize) else { return Parsed::Incomplete };
    let request = CStr::from_bytes_with_nul(key).ok().and_then(|key| {
        // glibc prints an id as a signed number.
        let number = key.to_str().ok().and_then(|text| text.parse::<i64>().ok());
        let id = number
            .filter(|id| (i32::MIN.into()..=u32::MAX.into()).contains(id))
            .map(|id| id as u32);
        Some(match kind {
            0 => Request::User(Wanted::Name(key.into())),
            1 => Request::User(Wanted::Id(id?)),
            2 => Request::Group(Wanted::Name(key.into())),
            3 => Request::Group(Wanted::Id(id?)),
            15 => Request::GroupsOf(key.into()),
            INVALIDATE => Request::Invalidate,
            _ => return None,
        })
    });
    request.map_or(Parsed::Unserved, Parsed::Whole)
}

pub fn answer(request: &Request) -> Vec<u8> {
    let length = |text: &Vec<u8>| text.len() as u32;
    // Even a miss has the whole header.
    let none = |words: usize, has_failed: bool| {
        let head = [VERSION, if has_failed { FAILED } else { 0 }];
        encode(head.into_iter().chain(vec![0; words - 2]), &[])
    };
    match request {
        Request::User(wanted) => match name_service::user(wanted) {
            Ok(Some(User { texts, uid, gid })) => {
                let [name, password, gecos, home, shell] = texts.each_ref().map(length);
                encode([VERSION, 1, name, password, uid, gid, gecos, home, shell], &texts)
            }
            other => none(9, other.is_err()),
        },
        Request::Group(wanted) => match name_service::group(wanted) {
            Ok(Some(Group { texts, gid })) => {
                let (own, members) = texts.split_at(2);
                let head =
                    [VERSION, 1, length(&own[0]), length(&own[1]), gid, members.len() as u32];
                encode(head.into_iter().chain(members.iter().map(length)), &texts)
            }
            other => none(6, other.is_err()),
        },
        Request::GroupsOf(user) => {
            let gids = name_service::gids_of(user);
            encode([VERSION, 1, gids.len() as u32].into_iter().chain(gids), &[])
        }
        Request::Invalidate => encode([0], &[]),
    }
}

fn encode(words: impl IntoIterator<Item = u32>, texts: &[Vec<u8>]) -> Vec<u8> {
    words.into_iter().flat_map(u32::to_ne_bytes).chain(texts.iter().flatten().copied()).collect()
}
