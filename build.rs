//! Links `harnessctl` at a fixed address: agents start it at every tool call, and relocating it is slow. See docs/security.md.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("TARGET").is_ok_and(|target| target == "x86_64-unknown-linux-gnu") {
        println!("cargo::rustc-link-arg-bin=harnessctl=-no-pie");
    }
}
