//! Origins for the entries of a file, which have nothing but their names to tell them apart.

use foldhash::HashMap;

use crate::source::directory::{Bytes, Claim, lasting_id};

/// The ids that each name has had so far. An entry that repeats a name gets an origin of its own.
#[derive(Default)]
pub struct Claims(HashMap<Bytes, Vec<Option<i64>>>);

impl Claims {
    pub fn next(&mut self, name: &[u8], id: Option<i64>) -> Claim {
        let ids = self.0.entry(name.into()).or_default();
        let origin = match ids.len() {
            0 => name.into(),
            earlier => [name, format!(":{}", earlier + 1).as_bytes()].concat().into(),
        };
        // Name and id together find the holder wherever her line stands.
        let new_id = id.filter(|_| !ids.contains(&id));
        let lasting_id = new_id.and_then(|id| lasting_id(&format!("{id}:"), name));
        ids.push(id);
        Claim { origin, lasting_id, name: name.into(), id, ..Claim::default() }
    }
}
