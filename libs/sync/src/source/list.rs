//! Many short byte strings in one allocation. A million members would otherwise cost more in
//! pointers than in names.

#[derive(Clone, Default, PartialEq)]
pub struct List(Vec<u8>);

impl List {
    /// The item is `parts`, joined.
    pub fn push(&mut self, parts: &[&[u8]]) {
        // No reply that we read is as long as 4 GiB.
        let length = parts.iter().map(|part| part.len()).sum::<usize>() as u32;
        self.0.extend(length.to_le_bytes());
        parts.iter().for_each(|part| self.0.extend_from_slice(part));
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = self.0.as_slice();
        std::iter::from_fn(move || {
            let (length, after) = rest.split_first_chunk()?;
            let item;
            (item, rest) = after.split_at(u32::from_le_bytes(*length) as usize);
            Some(item)
        })
    }

    /// An upper bound on what its items take with a separator each.
    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn shrunk(mut self) -> Self {
        self.0.shrink_to_fit();
        self
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for List {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut list = Self::default();
        items.into_iter().for_each(|item| list.push(&[item.as_ref()]));
        list.shrunk()
    }
}
