fn main() {
    // These directories are compiled in, and Cargo would not notice a new file in them.
    println!("cargo::rerun-if-changed=../migrations");
    println!("cargo::rerun-if-changed=../ui");
}
