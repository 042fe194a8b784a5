//! A receipt proves that a grant was given, so that no pod can "take back" one that it never had.

use data_encoding::BASE64URL_NOPAD;
use ring::hmac;

use crate::grant::{Owner, Token};
use crate::lease::Key;

fn signed_text(key: &Key, permit: u32, owner: &Owner, token: Token) -> String {
    format!("{token} {permit} {} {key}", owner.as_str())
}

pub fn issue(secret: &hmac::Key, key: &Key, permit: u32, owner: &Owner, token: Token) -> String {
    let tag = hmac::sign(secret, signed_text(key, permit, owner, token).as_bytes());
    format!("{permit}.{}", BASE64URL_NOPAD.encode(tag.as_ref()))
}

/// The permit that a genuine receipt is for.
pub fn verify(secret: &hmac::Key, receipt: &str, key: &Key, owner: &Owner, token: Token) -> Option<u32> {
    let (permit, tag) = receipt.split_once('.')?;
    let (permit, tag) = (permit.parse().ok()?, BASE64URL_NOPAD.decode(tag.as_bytes()).ok()?);
    hmac::verify(secret, signed_text(key, permit, owner, token).as_bytes(), &tag).ok().map(|()| permit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receipt_is_good_for_its_own_grant_alone() {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, b"secret");
        let (key, owner) = (Key::private("c", "ns", "a"), Owner::joined("id", "pod-1"));
        let receipt = issue(&secret, &key, 2, &owner, Token(7));
        assert_eq!(verify(&secret, &receipt, &key, &owner, Token(7)), Some(2));
        assert_eq!(verify(&secret, &receipt, &key, &owner, Token(8)), None);
        assert_eq!(verify(&secret, &receipt, &key, &Owner::joined("id", "pod-2"), Token(7)), None);
        assert_eq!(verify(&secret, &receipt, &Key::private("c", "ns", "b"), &owner, Token(7)), None);
        assert_eq!(verify(&secret, &receipt.replacen('2', "1", 1), &key, &owner, Token(7)), None);
    }
}
