//! Gathering one user's keys, for the key command and for `doctor`.

use crate::record::{Record, Skip, Sshkey, lines};
use crate::{Map, Method, Places, Result, Store, key_list};

pub struct UserKeys {
    /// Lines of `authorized_keys`, in file order.
    pub keys: Vec<Vec<u8>>,
    /// Why some of the user's lines give none.
    pub faults: Vec<Skip>,
    pub method: Method,
}

impl UserKeys {
    pub fn gather(places: Places<'_>, user: &[u8]) -> Result<Self> {
        let (found, method) = Store::new(Map::Sshkey).all_named(places, user)?;
        let (mut keys, mut faults) = (Vec::new(), Vec::new());
        for line in lines(&found) {
            match Sshkey::parse(line).and_then(|record| key_list::parse(record.value)) {
                Ok(listed) => keys.extend(listed),
                Err(fault) => faults.push(fault),
            }
        }
        Ok(Self { keys, faults, method })
    }
}
