//! A proxy before a real LDAP server, for the two things that it will not do on request.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use ldap3::asn1::{PL, StructureTag, parse_tag, write};

/// Gives the proxy's URI. Each connection ends after `reply_limit` bytes from the server, and
/// `rewrite` can replace each string of a request.
pub fn start(reply_limit: u64, rewrite: fn(&str) -> Option<String>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let uri = format!("ldap://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect("127.0.0.1:389").unwrap();
            let (from_client, to_server) =
                (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || pass_requests(from_client, to_server, rewrite));
            thread::spawn(move || {
                let _ = io::copy(&mut (&server).take(reply_limit), &mut &client);
                let _ = client.shutdown(Shutdown::Both);
            });
        }
    });
    uri
}

fn pass_requests(
    mut client: TcpStream,
    mut server: TcpStream,
    rewrite: fn(&str) -> Option<String>,
) {
    let (mut pending, mut chunk) = (Vec::new(), [0; 4096]);
    while let Ok(count @ 1..) = client.read(&mut chunk) {
        pending.extend_from_slice(&chunk[..count]);
        while let Ok((rest, mut request)) = parse_tag(&pending) {
            pending = rest.to_vec();
            rewrite_strings(&mut request, rewrite);
            let mut encoded = Default::default();
            write::encode_into(&mut encoded, request).unwrap();
            let _ = server.write_all(&encoded);
        }
    }
    let _ = server.shutdown(Shutdown::Both);
}

fn rewrite_strings(tag: &mut StructureTag, rewrite: fn(&str) -> Option<String>) {
    match &mut tag.payload {
        PL::C(inner) => inner.iter_mut().for_each(|tag| rewrite_strings(tag, rewrite)),
        PL::P(bytes) => {
            if let Some(new) = str::from_utf8(bytes).ok().and_then(rewrite) {
                *bytes = new.into_bytes();
            }
        }
    }
}
