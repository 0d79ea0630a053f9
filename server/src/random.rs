//! Random bytes from the operating system, for keys, nonces and ids.

pub fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("the kernel gives random bytes");
    bytes
}

pub fn random_hex<const BYTES: usize>() -> String {
    hex::encode(random::<BYTES>())
}
