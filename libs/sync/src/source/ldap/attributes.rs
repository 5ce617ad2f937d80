//! The attributes that we read. `ldap_attr_<name>` puts others in the place of each.

use anyhow::{Result, ensure};

use super::entry::Entry;
use super::filter::is_attribute;
use crate::config::Settings;
use crate::source::directory::integer;

/// The attributes that stand for one, in the order in which they are tried.
#[derive(Clone)]
pub struct Attribute<'a>(pub Vec<&'a str>);

impl<'a> Attribute<'a> {
    pub fn read(settings: &Settings<'a>, name: &str, default: &[&'a str]) -> Result<Self> {
        let key = format!("ldap_attr_{}", name.to_lowercase());
        let names = Vec::from_iter(settings.list(&key).into_iter().flat_map(str::split_whitespace));
        let is_valid = names.iter().all(|name| is_attribute(name.as_bytes()));
        ensure!(is_valid, "{}: not a list of attributes", settings.place(&key));
        Ok(Self(if names.is_empty() { default.into() } else { names }))
    }

    /// The values of the first of them that the entry has.
    pub fn values<'e>(&self, entry: &Entry<'e>) -> impl Iterator<Item = &'e [u8]> {
        entry.of_first(&self.0)
    }

    /// The values of all of them together.
    pub fn all_values<'e>(&self, entry: &Entry<'e>) -> impl Iterator<Item = &'e [u8]> {
        self.0.iter().flat_map(|name| entry.all(name))
    }

    pub fn first<'e>(&self, entry: &Entry<'e>) -> Option<&'e [u8]> {
        self.all_values(entry).next()
    }

    pub fn integer(&self, entry: &Entry<'_>) -> Option<i64> {
        integer(self.first(entry)?)
    }
}
