//! Sorting on a host's smallest stack. The standard library's sort takes 14 KB for a large map.

use std::mem;

const FEW: usize = 16;

/// Splits at the highest bit in which the keys differ, so no input takes more than 64 rounds.
pub fn sort_by_key<T>(mut items: &mut [T], key: &impl Fn(&T) -> u64) {
    while items.len() > FEW {
        let (any, all) =
            items.iter().map(key).fold((0, u64::MAX), |(any, all), key| (any | key, all & key));
        let Some(bit) = (any ^ all).checked_ilog2() else { return };
        let mut lows = 0;
        for at in 0..items.len() {
            // Always swapping is quicker than a branch that cannot be predicted.
            let is_low = items.get(at).is_some_and(|item| key(item) >> bit & 1 == 0);
            items.swap(lows, at);
            lows += usize::from(is_low);
        }
        let (low, high) = mem::take(&mut items).split_at_mut(lows);
        let (shorter, longer) = if low.len() < high.len() { (low, high) } else { (high, low) };
        sort_by_key(shorter, key);
        items = longer;
    }
    for end in 2..=items.len() {
        let mut unsorted = items.get_mut(..end).unwrap_or_default();
        while let [.., before, item] = unsorted
            && key(before) > key(item)
        {
            mem::swap(before, item);
            unsorted = unsorted.split_last_mut().map(|(_, rest)| rest).unwrap_or_default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorts_as_the_standard_library_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in 0..300 {
            let mask = rng.u64(..) >> rng.u32(..64);
            let mut items: Vec<_> = (0..len).map(|_| rng.u64(..) & mask).collect();
            let mut expected = items.clone();
            expected.sort_unstable();
            sort_by_key(&mut items, &|&item| item);
            assert_eq!(items, expected);
        }
    }
}
