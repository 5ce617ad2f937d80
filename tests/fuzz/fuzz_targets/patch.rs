//! A delta makes any text of any other.
#![no_main]

use nsscache_common::Map;
use nsscache_generation::Texts;
use nsscache_generation::feed::Pack;

libfuzzer_sys::fuzz_target!(|texts: (&[u8], &[u8])| {
    let [mut old, new] =
        [texts.0, texts.1].map(|text| Texts::from([(Map::Group, text.to_vec().into())]));
    let delta = Pack::delta(2, 0, None, &old, &new).unwrap();
    delta.apply(&mut old).unwrap();
    assert_eq!(old, new);
});
