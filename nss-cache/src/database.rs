//! One NSS database, and the type of its entries.

use std::marker::PhantomData;

use nsscache_common::{Key, Store};

use crate::entry::{Destination, Entry};
use crate::environment::places;
use crate::guest::{Outcome, Refusal, without_cancellation};
use crate::listing::Listing;
use crate::lookup;

pub struct Database<E> {
    store: Store,
    pub listing: Listing,
    entry: PhantomData<fn() -> E>,
}

impl<E: Entry> Database<E> {
    pub const fn new() -> Self {
        Self { store: Store::new(E::MAP), listing: Listing::new(E::MAP), entry: PhantomData }
    }

    pub fn find(&self, key: Key<'_>, destination: &Destination<E>) -> Outcome {
        lookup::find(&self.store, key, &|line| destination.fill(line, Some(key)))
    }

    pub fn gids_of(&self, user: &[u8]) -> Result<Vec<u32>, Refusal> {
        Ok(without_cancellation(|| self.store.gids_of(places()?, user))?)
    }
}
