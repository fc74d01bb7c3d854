//! `cfg(loom)` makes the library's modules take their locks, threads and waits from this crate.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(loom)");
    println!("cargo::rustc-cfg=loom");
}
