//! Any bytes on the keeper's port give a frame, a message or an error, and what is read survives
//! being written again.
#![no_main]

use nsscache_krb_wire::{
    Frame, MAX_FRAME_BYTES, Reply, Request, decode, encode, is_one_whole_ticket,
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if is_one_whole_ticket(bytes) {
        assert!(!is_one_whole_ticket(&bytes[..bytes.len() - 1]));
    }
    let mut rest = bytes;
    if let Ok(frame) = Frame::read(&mut rest) {
        let mut written = Vec::new();
        frame.write(&mut written).unwrap();
        assert!(written.len() <= MAX_FRAME_BYTES + 9);
        assert_eq!([&written, rest].concat(), bytes);
    }
    // The keys are given too, since they are slow to guess.
    for (before, after) in [
        ("", ""),
        (r#"{"deposit":{"ticket":"#, "}}"),
        (r#"{"fetch":{"uid":1,"job":"#, "}}"),
        (r#"{"status":{"principal":"a","expires":1,"is_renewable":true,"limit":"#, "}}"),
    ] {
        let json = [before.as_bytes(), bytes, after.as_bytes()].concat();
        if let Ok(request) = decode::<Request>(&json) {
            assert_eq!(decode::<Request>(&encode(&request)).unwrap(), request);
        }
        if let Ok(reply) = decode::<Reply>(&json) {
            assert_eq!(decode::<Reply>(&encode(&reply)).unwrap(), reply);
        }
    }
});
