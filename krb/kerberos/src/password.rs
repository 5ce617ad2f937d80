//! Checking a password with a KDC that proves who it is.

use std::ffi::CStr;
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, ensure};

use crate::{Keytab, Principal, sys};

impl Keytab<'_> {
    /// Anybody on the network can answer in the KDC's name, so its ticket has to get one for a `host/` key of ours.
    pub fn check_password(&self, user: &Principal, password: &CStr) -> Result<()> {
        let (kerberos, keytab) = (self.handle.kerberos, self.handle.value);
        let (context, client) = (kerberos.0, kerberos.parse(&user.text)?);
        // SAFETY: null, or made below.
        let mut options = kerberos.own(null_mut(), |context, it| unsafe {
            sys::krb5_get_init_creds_opt_free(context, *it)
        });
        // SAFETY: zeroed, or filled below.
        let mut creds = kerberos.own(sys::krb5_creds::default(), |context, it| unsafe {
            sys::krb5_free_cred_contents(context, it)
        });
        // SAFETY: the options are made before they are set. Without a prompter, nothing asks for a new password.
        let code = unsafe {
            kerberos.check(sys::krb5_get_init_creds_opt_alloc(context, &mut options.value))?;
            sys::krb5_get_init_creds_opt_set_canonicalize(options.value, 1);
            let (creds, password) = (&mut creds.value, password.as_ptr());
            sys::krb5_get_init_creds_password(
                context,
                creds,
                client.value,
                password,
                None,
                null_mut(),
                0,
                null(),
                options.value,
            )
        };
        ensure!(
            code != sys::KRB5KDC_ERR_KEY_EXP,
            "the password has expired; change it with kpasswd"
        );
        kerberos.check(code)?;

        // Active Directory also answers for `NAME$` where there is no `NAME`, and anybody may be able to make that.
        // SAFETY: the library has filled them.
        let answered = unsafe { kerberos.read_principal(creds.value.client) }?;
        let is_hers = answered.text.as_bytes().eq_ignore_ascii_case(user.text.as_bytes());
        ensure!(is_hers, "the KDC takes {user} for {answered}");

        let mut strict = sys::krb5_verify_init_creds_opt::default();
        // SAFETY: the keytab is open, and the server and the cache may be null.
        let code = unsafe {
            // Otherwise it succeeds where it finds no key.
            sys::krb5_verify_init_creds_opt_set_ap_req_nofail(&mut strict, 1);
            sys::krb5_verify_init_creds(
                context,
                &mut creds.value,
                null_mut(),
                keytab,
                null_mut(),
                &mut strict,
            )
        };
        kerberos.check(code).context("verifying the KDC's answer with the keytab's host/ key")
    }
}
