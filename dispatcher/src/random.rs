//! Values that nobody can guess.

use aws_lc_rs::rand;

pub(crate) fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    // Nothing that asks for these is safe without them.
    rand::fill(&mut bytes).unwrap_or_else(|_| std::process::abort());
    bytes
}

pub fn hex<const BYTES: usize>() -> String {
    data_encoding::HEXLOWER.encode(&bytes::<BYTES>())
}
