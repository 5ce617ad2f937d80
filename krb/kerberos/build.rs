//! Declares what we use of MIT Kerberos, from the headers of the release that is installed.

use std::env;
use std::path::Path;

const HEADERS: &str = "#include <krb5.h>\n#include <gssapi/gssapi_krb5.h>\n";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let library = pkg_config::probe_library("krb5-gssapi").expect("install libkrb5-dev");
    pkg_config::probe_library("krb5").expect("install libkrb5-dev");
    bindgen::builder()
        .header_contents("kerberos.h", HEADERS)
        .clang_args(library.include_paths.iter().map(|path| format!("-I{}", path.display())))
        .allowlist_function("krb5_.*|gss_krb5_import_cred")
        .allowlist_var("TKT_FLG_.*|KRB5_KT_END|KRB5KDC_ERR_KEY_EXP")
        .generate_comments(false)
        .derive_default(true)
        .generate()
        .expect("reading the Kerberos headers")
        .write_to_file(Path::new(&env::var_os("OUT_DIR").unwrap()).join("kerberos.rs"))
        .unwrap();
}
