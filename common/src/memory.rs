//! Allocation that reports failure instead of aborting.

use std::ops::{Deref, DerefMut};

use zeroize::Zeroize;

use crate::{Map, Result};

pub(crate) fn push<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    items.try_reserve(1)?;
    items.push(item);
    Ok(())
}

/// Bytes of one map. Those of a secret map are wiped before the host can reuse their memory.
#[derive(PartialEq, Eq)]
pub struct Buffer {
    bytes: Vec<u8>,
    map: Map,
}

impl Buffer {
    pub fn new(map: Map) -> Self {
        Self { bytes: Vec::new(), map }
    }

    pub fn copy_of(map: Map, bytes: &[u8]) -> Result<Self> {
        let mut buffer = Self::new(map);
        buffer.append(bytes)?;
        Ok(buffer)
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        if self.bytes.capacity() - self.len() < bytes.len() {
            // Growing by half takes linear time, and wastes less memory than doubling.
            self.reserve(bytes.len().max(self.len() / 2))?;
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Lengthens the buffer to `len` with zeros.
    pub(crate) fn pad_to(&mut self, len: usize) -> Result<()> {
        self.reserve(len.saturating_sub(self.len()))?;
        self.bytes.resize(len.max(self.len()), 0);
        Ok(())
    }

    pub(crate) fn reserve(&mut self, more: usize) -> Result<()> {
        if self.map.is_secret() && self.bytes.capacity() - self.len() < more {
            // `realloc` would leave an unwiped copy behind.
            let mut larger = Self::new(self.map);
            larger.bytes.try_reserve_exact(self.len().saturating_add(more))?;
            larger.bytes.extend_from_slice(self);
            *self = larger;
        }
        Ok(self.bytes.try_reserve_exact(more)?)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.map.is_secret() {
            self.bytes.as_mut_slice().zeroize();
        }
    }
}
