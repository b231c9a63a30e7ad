//! A fingerprint names a view's state. It is a hash of the view's plan, followed on a branch by the
//! branch's id.

const HASH_DIGITS: usize = 32;

pub fn new(hash: u128, branch: Option<u64>) -> String {
    format!("{hash:032x}") + &branch.map(|id| format!("{id:016x}")).unwrap_or_default()
}

/// Returns the fingerprint that the same plan has on the main line.
pub fn of_main_line(fingerprint: &str) -> &str {
    fingerprint.get(..HASH_DIGITS).unwrap_or(fingerprint)
}

pub fn branch(fingerprint: &str) -> Option<u64> {
    u64::from_str_radix(fingerprint.get(HASH_DIGITS..)?, 16).ok()
}
