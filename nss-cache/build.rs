fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libnss_cache.so.2");
    // Unloading would strand the mappings, and pull the code from under threads that are in it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // A private unwinder keeps `catch_unwind` and spares every host the loading of libgcc_s.
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
}
