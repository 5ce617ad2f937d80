fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Loading libgcc_s would take longer than finding the keys.
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
}
