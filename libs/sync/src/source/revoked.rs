//! What a follower sends ahead of the generation that will say the same.

/// Of more changes at once, the rest wait for the generation, since each costs a request or a search.
pub const MAX_AHEAD: usize = 200;

/// A user's entry that has just been locked or deleted.
pub struct Revoked {
    pub origin: Vec<u8>,
    /// If it is merely absent, how many users there were.
    pub deleted_among: Option<usize>,
}

/// Is told of revocations as soon as they are noticed.
pub type SendAhead<'a> = &'a (dyn Fn(Vec<Revoked>) + Sync);
