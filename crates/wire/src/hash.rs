//! Hashes that the agent and the collector must compute alike.

/// The FNV-1a hash of a name, made nonzero.
pub fn name_key(name: &[u8]) -> u64 {
    name.iter()
        .fold(0xcbf2_9ce4_8422_2325, |key, &byte| (key ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
        | 1
}

/// How much of the start of a binary goes into its fingerprint: the headers and the build id.
pub const FINGERPRINT_BYTES: usize = 1024;

/// Tells binaries apart, and is the same for the start of a file and the start of its mapping.
pub fn fingerprint(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks::<8>();
    let words =
        words.iter().map(|word| u64::from_le_bytes(*word)).chain(rest.iter().map(|&byte| byte.into()));
    words.fold(0, |hash: u64, word| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// A hash that is never 0.
#[inline(always)]
pub fn mix([a, b, c, d]: [u64; 4]) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let pair = |a: u64, b: u64| (a.wrapping_mul(ODD).rotate_left(29) ^ b).wrapping_mul(ODD);
    pair(pair(a, b), pair(c, d).rotate_left(32)) | 1
}
