//! Syncing the directory from SCIM. The server makes each page from the formulas of the data, since
//! the real one of the tests is too slow to be filled with so many.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::{fs, thread};

use rig::{Run, built, sh};
use serde_json::{Value, json};

use crate::data::Directory;

const POSIX: &str = "urn:ietf:params:scim:schemas:extension:posix:2.0:User";

/// Syncs by the shipped example, and checks the result.
pub fn sync(users: u32) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v2", listener.local_addr().unwrap());
    thread::spawn(move || {
        let directory = Directory::new(users);
        listener.incoming().for_each(|client| answer(&client.unwrap(), &directory));
    });
    let example = fs::read_to_string(built::project().join("deploy/examples/scim.conf")).unwrap();
    let config = example
        .replace("https://scim.example.com/v2", &url)
        .replace("_file = /etc/nsscache.secret", " = token")
        .replace("files_dir = /etc", "files_dir = /etc/nsscache");
    fs::write("/etc/nsscache.conf", config).unwrap();
    sh("exec nsscachectl sync").ok();
    crate::syncing::check_and_remove_maps();
}

fn answer(mut client: &TcpStream, directory: &Directory) {
    let requests = BufReader::new(client).lines().map_while(Result::ok);
    for request in requests.filter(|line| line.starts_with("GET ")) {
        let number = |name: &str| -> u32 {
            let value = request.split(['?', '&', ' ']).find_map(|pair| pair.strip_prefix(name));
            value.unwrap().parse().unwrap()
        };
        let is_for_users = request.contains("/Users?");
        let total = if is_for_users { directory.users } else { directory.groups() + 2 };
        let resource = |at| if is_for_users { user(at) } else { group(directory, at) };
        let page = (number("startIndex=") - 1..total).take(number("count=") as usize);
        let resources: Vec<_> = page.map(resource).collect();
        let body = json!({"totalResults": total, "Resources": resources}).to_string();
        let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        client.write_all(reply.as_bytes()).unwrap();
    }
}

fn id(kind: u32, number: u32) -> String {
    format!("{number:08x}-5c1d-4e7a-9b3f-{kind:012x}")
}

fn user(number: u32) -> Value {
    let line = Directory::passwd_line(number);
    let [name, _, uid, gid, gecos, home, shell] = line.split(':').collect::<Vec<_>>()[..] else {
        panic!("{line}")
    };
    json!({
        "id": id(0, number), "userName": name, "displayName": gecos, "active": true,
        "emails": [{"value": format!("{name}@example.com"), "primary": true}],
        POSIX: {
            "uidNumber": uid, "gidNumber": gid, "homeDirectory": home, "loginShell": shell,
            "sshPublicKey": Directory::keys(number),
        },
    })
}

fn group(directory: &Directory, number: u32) -> Value {
    let line = directory.line_of_group_text(number);
    let [name, _, gid, members] = line.split(':').collect::<Vec<_>>()[..] else { panic!("{line}") };
    let member = |name: &str| {
        let id = id(0, name.trim_start_matches(char::is_alphabetic).parse().unwrap());
        json!({"value": id, "display": name, "type": "User", "$ref": format!("../Users/{id}")})
    };
    let members: Vec<_> = members.split_terminator(',').map(member).collect();
    json!({"id": id(1, number), "displayName": name, "members": members, POSIX: {"gidNumber": gid}})
}
