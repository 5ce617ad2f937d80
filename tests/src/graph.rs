//! A mock of an Entra ID tenant: its token endpoint, and Graph's delta queries. No real one can be run.
//!
//! It has Graph's habits. Only selected properties come, a change holds only what has changed and comes
//! twice, a group's members span pages, a page can be empty, and a deleted user stays in her groups.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};
use url::form_urlencoded;

use crate::mock::{self, reply};
use crate::{Run, built, sh};

pub const URL: &str = "http://127.0.0.1:8765";
pub const SECRET: &str = "s3cr&t=+~";
const CLIENT: &str = "11111111-2222-3333-4444-555555555555";

/// What Graph gives of a user unless the query selects.
const USUAL: &str = "id,displayName,mail,userPrincipalName";

/// A page has room for this many members in the place of each object.
const MEMBERS_AN_OBJECT: usize = 15;

pub struct Tenant(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    pub page_size: usize,
    /// Each is the reply to the next request whose first line has that text.
    pub faults: VecDeque<(&'static str, String)>,
    /// The reply to every request whose first line has that text.
    pub outage: Option<(&'static str, String)>,
    /// While it is set, no delta tells of a change.
    pub is_late: bool,
    /// A token or a link of an earlier number is refused.
    pub token: usize,
    pub epoch: usize,
    /// The first line of each request.
    pub requests: Vec<String>,
    collections: BTreeMap<&'static str, Collection>,
}

#[derive(Default)]
struct Collection {
    /// Each with its members' ids.
    objects: Vec<(Value, Vec<String>)>,
    changes: Vec<Value>,
}

/// What a link stands for.
struct Place {
    /// How many of the changes it has had.
    seen: usize,
    /// In a first round, the next object and its next member.
    next: Option<(usize, usize)>,
    selected: String,
}

/// The shipped example, with this mock for the real hosts and the maps in `/etc/nsscache`.
pub fn config() -> String {
    sh("umask 77; printf '%s\\n' \"$secret\" >/etc/nsscache.secret").env("secret", SECRET).ok();
    let example = fs::read_to_string(built::project().join("deploy/examples/entra.conf")).unwrap();
    example.replace("files_dir = /etc", "files_dir = /etc/nsscache") + &addresses()
}

pub fn addresses() -> String {
    format!("entra_graph_url = {URL}\nentra_login_url = {URL}\n")
}

pub fn error(status: u16, headers: &str, code: &str) -> String {
    reply(status, headers, json!({"error": {"code": code, "message": format!("It says {code}.")}}))
}

impl Tenant {
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(State { page_size: 2, ..State::default() }));
        let own = state.clone();
        mock::serve(8765, move |request| own.lock().unwrap().answer(request));
        Self(state)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// These two give the id.
    pub fn add_user(&self, principal: &str) -> String {
        let user = json!({
            "userPrincipalName": principal, "mail": principal, "displayName": principal.split('@').next(),
            "accountEnabled": true, "userType": if principal.contains("#EXT#") { "Guest" } else { "Member" },
            "onPremisesSamAccountName": null, "onPremisesSecurityIdentifier": null,
        });
        self.add("users", user, &[])
    }

    pub fn add_group(&self, name: &str, members: &[&str]) -> String {
        let group = json!({
            "displayName": name, "securityEnabled": true,
            "onPremisesSamAccountName": null, "onPremisesSecurityIdentifier": null,
        });
        self.add("groups", group, members)
    }

    pub fn change(&self, id: &str, mut properties: Value) {
        properties["id"] = id.into();
        self.edit(id, properties.clone(), |object, _| {
            object.as_object_mut().unwrap().extend(properties.as_object().unwrap().clone());
        });
    }

    pub fn delete(&self, id: &str) {
        self.change(id, json!({"@removed": {"reason": "changed"}}));
    }

    pub fn add_member(&self, group: &str, id: &str) {
        self.edit(group, json!({"id": group, "members@delta": [reference(id)]}), |_, all| {
            all.push(id.into())
        });
    }

    pub fn remove_member(&self, group: &str, id: &str) {
        let mut member = reference(id);
        member["@removed"] = json!({"reason": "deleted"});
        self.edit(group, json!({"id": group, "members@delta": [member]}), |_, all| {
            all.retain(|it| it != id)
        });
    }

    /// An id has its object's position, and tells its kind.
    fn add(&self, name: &'static str, mut object: Value, members: &[&str]) -> String {
        let mut state = self.state();
        let is_read = !state.requests.is_empty();
        let collection = state.collections.entry(name).or_default();
        let id = format!(
            "{:08x}-5c1d-4e7a-9b3f-00000000000{}",
            collection.objects.len(),
            u8::from(name == "groups")
        );
        object["id"] = id.clone().into();
        let members = Vec::from_iter(members.iter().map(|it| it.to_string()));
        collection.changes.extend(is_read.then(|| with_members(&object, &members)));
        collection.objects.push((object, members));
        id
    }

    fn edit(&self, id: &str, change: Value, edit: impl FnOnce(&mut Value, &mut Vec<String>)) {
        let mut state = self.state();
        let collection =
            state.collections.get_mut(if id.ends_with('1') { "groups" } else { "users" }).unwrap();
        let (object, members) =
            &mut collection.objects[usize::from_str_radix(&id[..8], 16).unwrap()];
        edit(object, members);
        collection.changes.push(change);
    }
}

fn reference(id: &str) -> Value {
    let kind = match id.chars().last() {
        Some('0') => "user",
        Some('1') => "group",
        _ => "device",
    };
    json!({"@odata.type": format!("#microsoft.graph.{kind}"), "id": id})
}

fn with_members(object: &Value, members: &[String]) -> Value {
    let mut item = object.clone();
    if !members.is_empty() {
        item["members@delta"] = members.iter().map(|it| reference(it)).collect();
    }
    item
}

impl State {
    fn answer(&mut self, request: &str) -> String {
        let line = request.lines().next().unwrap();
        self.requests.push(line.into());
        if let Some(at) = self.faults.iter().position(|it| line.contains(it.0)) {
            return self.faults.remove(at).unwrap().1;
        } else if let Some((_, outage)) = self.outage.as_ref().filter(|it| line.contains(it.0)) {
            return outage.clone();
        }
        let (target, token) = (line.split(' ').nth(1).unwrap(), format!("token-{}", self.token));
        let (path, query) =
            target.split_once('?').unwrap_or((target, request.lines().last().unwrap()));
        let query = BTreeMap::from_iter(form_urlencoded::parse(query.as_bytes()).into_owned());
        let name = match path {
            "/example.onmicrosoft.com/oauth2/v2.0/token" if line.starts_with("POST") => {
                return grant(&query, &token);
            }
            "/v1.0/users/delta" => "users",
            "/v1.0/groups/delta" => "groups",
            _ => return error(400, "", "BadRequest"),
        };
        if !request.to_lowercase().contains(&format!("\nauthorization: bearer {token}\n")) {
            return error(401, "", "InvalidAuthenticationToken");
        }
        let seen = self.collections.entry(name).or_default().changes.len();
        let Some(link) = query.get("$skiptoken").or(query.get("$deltatoken")) else {
            let selected = query.get("$select").map_or(USUAL, String::as_str).into();
            return self.page(name, Place { seen, next: Some((0, 0)), selected });
        };
        let parts = Vec::from_iter(link.split('.'));
        let number = |at: usize| parts[at].parse::<usize>().ok();
        match (number(0) == Some(self.epoch), name) {
            (false, "users") => reply(410, &format!("Location: {URL}{path}?$deltatoken=\r\n"), ""),
            (false, _) => error(400, "", "syncStateNotFound"),
            _ => self.page(
                name,
                Place {
                    seen: number(1).unwrap(),
                    next: number(2).zip(number(3)),
                    selected: parts[4].into(),
                },
            ),
        }
    }

    fn page(&self, name: &str, Place { mut seen, mut next, selected }: Place) -> String {
        let (Collection { objects, changes }, mut items) = (&self.collections[name], Vec::new());
        let (is_first_round, mut room) = (next.is_some(), self.page_size * MEMBERS_AN_OBJECT);
        if !is_first_round && !self.is_late {
            let end = changes.len().min(seen + self.page_size);
            items.extend_from_slice(&changes[seen.saturating_sub(1)..end]);
            seen = end;
        }
        // So the page after the last object is an empty one.
        next = next.filter(|&(at, _)| at < objects.len());
        while let Some((at, from)) =
            next.filter(|it| it.0 < objects.len() && room > 0 && items.len() < self.page_size)
        {
            let (object, members) = &objects[at];
            let end = members.len().min(from + room);
            items.extend(
                object.get("@removed").is_none().then(|| with_members(object, &members[from..end])),
            );
            (next, room) = (
                Some(if end < members.len() { (at, end) } else { (at + 1, 0) }),
                room - (end - from),
            );
        }
        let is_selected = |key: &str| {
            key.starts_with('@')
                || key == "id"
                || selected.split(',').any(|it| it == key.trim_end_matches("@delta"))
        };
        items
            .iter_mut()
            .for_each(|it| it.as_object_mut().unwrap().retain(|key, _| is_selected(key)));
        let has_more = next.is_some() || (!is_first_round && !self.is_late && seen < changes.len());
        let (key, token) = if has_more {
            ("@odata.nextLink", "$skiptoken")
        } else {
            ("@odata.deltaLink", "$deltatoken")
        };
        let next = next.map_or(".".into(), |(at, from)| format!("{at}.{from}"));
        let link =
            format!("{URL}/v1.0/{name}/delta?{token}={}.{seen}.{next}.{selected}", self.epoch);
        reply(
            200,
            "",
            json!({"@odata.context": format!("{URL}/v1.0/$metadata#{name}"), key: link, "value": items}),
        )
    }
}

fn grant(form: &BTreeMap<String, String>, token: &str) -> String {
    let scope = format!("{URL}/.default");
    let wanted = [
        ("grant_type", "client_credentials"),
        ("client_id", CLIENT),
        ("client_secret", SECRET),
        ("scope", &scope),
    ];
    if wanted.iter().all(|(key, value)| form.get(*key).is_some_and(|it| it == value)) {
        return reply(
            200,
            "",
            json!({"token_type": "Bearer", "expires_in": 3599, "access_token": token}),
        );
    }
    reply(
        401,
        "",
        json!({"error": "invalid_client", "error_description": "AADSTS7000215: the secret is wrong."}),
    )
}

/// The declarations that Microsoft generates from Graph's metadata. A test asks for them before it goes to a node.
pub fn declarations() -> PathBuf {
    let programs = built::conda_packages("nodejs", "nodejs=22").join("bin");
    let folder = built::fetched("microsoft-graph-types-2.43.1", || {
        let mut fetch = sh("rm -rf \"$new\"; mkdir \"$new\"; cd \"$new\"
            PATH=$programs:$PATH npm pack -s @microsoft/microsoft-graph-types@2.43.1; tar -xf ./*.tgz");
        fetch.env("programs", programs);
        fetch
    });
    folder.join("package/microsoft-graph.d.ts")
}
