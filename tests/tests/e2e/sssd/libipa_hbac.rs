//! SSSD's own evaluator of host-based rules, by the structures of `ipa_hbac.h`.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use nix::libc::{RTLD_NOW, dlopen, dlsym};
use rig::{Run, built, sh};

/// The names and the groups that a part of a rule has. `None` stands for all.
pub type Part = Option<[Vec<String>; 2]>;

/// A name, and all of its groups.
pub type Asker<'a> = (&'a str, Vec<String>);

#[repr(C)]
struct RuleElement(u32, *const *const c_char, *const *const c_char);

/// Its elements are the services, users, target hosts and source hosts.
#[repr(C)]
struct Rule(*const c_char, bool, [*const RuleElement; 4], *const c_void);

#[repr(C)]
struct RequestElement(*const c_char, *const *const c_char);

#[repr(C)]
struct Request([*const RequestElement; 4], i64);

type Evaluate = unsafe extern "C" fn(*const *const Rule, *const Request, *mut *mut c_void) -> c_int;

pub struct Referee(Evaluate);

/// A node has no network, so a test asks for this before it goes there.
pub fn package() -> PathBuf {
    built::unpacked("libipa-hbac0")
}

impl Referee {
    pub fn load() -> Self {
        let path = sh("find $folder -name libipa_hbac.so.0").env("folder", package()).ok();
        // SAFETY: both take C strings, and the function has this type in the header.
        unsafe {
            let library = dlopen(text(path.trim()), RTLD_NOW);
            assert!(!library.is_null(), "{path}");
            Self(
                std::mem::transmute::<*mut c_void, Option<Evaluate>>(dlsym(
                    library,
                    c"hbac_evaluate".as_ptr(),
                ))
                .unwrap(),
            )
        }
    }

    /// Rules and the request each have a user, a host and a service.
    pub fn allows(
        &self,
        rules: &[(bool, [Part; 3])],
        [user, host, service]: [Asker<'_>; 3],
    ) -> bool {
        let element = |part: &Part| {
            let [names, groups] = part.clone().unwrap_or_default();
            leaked(RuleElement(part.is_none().into(), list(&names), list(&groups)))
        };
        let rule = |(is_on, [users, hosts, services]): &(bool, [Part; 3])| {
            leaked(Rule(text("rule"), *is_on, [services, users, hosts, &None].map(element), null()))
        };
        let rules = Vec::from_iter(rules.iter().map(rule).chain([null()]));
        let asker = |(name, groups): &Asker<'_>| leaked(RequestElement(text(name), list(groups)));
        let request = Request([&service, &user, &host, &host].map(asker), 0);
        // SAFETY: all that they point to is leaked, and each list ends in a null pointer.
        let answer = unsafe { self.0(rules.as_ptr(), &request, null_mut()) };
        assert!([0, 1].contains(&answer));
        answer == 0
    }
}

fn leaked<T>(value: T) -> *const T {
    Box::into_raw(Box::new(value))
}

fn text(text: &str) -> *const c_char {
    CString::new(text).unwrap().into_raw()
}

fn list(all: &[String]) -> *const *const c_char {
    Vec::from_iter(all.iter().map(|it| text(it)).chain([null()])).leak().as_ptr()
}
