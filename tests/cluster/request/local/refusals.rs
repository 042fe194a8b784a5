//! Calls that must be refused, with the cause, and change nothing.

use axum::http::Method;
use data_encoding::{BASE64URL_NOPAD, HEXLOWER};
use serde_json::Value;

use super::super::caller::{Caller, proof};
use super::super::request;
use super::two_pods;
use crate::support::api::block_on;
use crate::support::faults::local_tool;
use crate::support::*;

/// "one" holds "job" for an hour, and "two" does not.
struct Scene {
    ns: Namespace,
    one: Caller,
    two: Caller,
    grant: Object,
    before: Value,
}

impl Scene {
    fn new() -> Self {
        let ns = Namespace::shared();
        let [one, two] = two_pods(&ns, "1h");
        let grant = one.post("job/acquire", json!({})).ok();
        Self { before: stored(&ns), ns, one, two, grant }
    }

    /// Tries every call. The acquire is for a free item, and the others name the real grant.
    #[track_caller]
    fn assert_all_refused(&self, caller: &Caller, lock: &str, (status, reason): (u16, &str), word: &str) {
        caller.get(lock).assert_refused(status, reason, word);
        caller.post(&format!("{lock}/acquire"), json!({"item": "free"})).assert_refused(status, reason, word);
        for verb in ["renew", "release"] {
            caller.post(&format!("{lock}/{verb}"), proof(&self.grant)).assert_refused(status, reason, word);
        }
    }

    #[track_caller]
    fn assert_unchanged(&self) {
        assert_eq!(stored(&self.ns), self.before);
        self.one.post("job/renew", proof(&self.grant)).ok();
    }
}

/// Each of the namespace's keys in Redis, with its end and a digest of its value.
fn stored(ns: &Namespace) -> Value {
    let script = "local all = redis.call('KEYS', ARGV[1]) table.sort(all) for i, key in ipairs(all) do \
        all[i] = {key, redis.call('PEXPIRETIME', key), redis.sha1hex(redis.call('DUMP', key))} end return all";
    let stored = Release::stage().redis_call(&["EVAL", script, "0", &format!("*{}*", ns.name)]);
    assert!(stored[0].is_array(), "{stored}");
    stored
}

/// A token with changed claims, signed with the key in this file.
fn resigned(token: &str, key: &str, change: impl FnOnce(&mut Value)) -> String {
    let parts: Vec<_> = token.split('.').collect();
    let mut claims = serde_json::from_slice(&BASE64URL_NOPAD.decode(parts[1].as_bytes()).unwrap()).unwrap();
    change(&mut claims);
    let text = format!("{}.{}", parts[0], BASE64URL_NOPAD.encode(claims.to_string().as_bytes()));
    let digest = Program::new("openssl").words("dgst -sha256 -hex -r -sign").arg(key).input(&text).ok();
    let signature = HEXLOWER.decode(digest.split(' ').next().unwrap().as_bytes()).unwrap();
    format!("{text}.{}", BASE64URL_NOPAD.encode(&signature))
}

#[test]
fn a_missing_expired_forged_or_misdirected_token_is_refused() {
    let scene = Scene::new();
    let token = scene.one.token.as_deref().unwrap();
    // The API server issues no token for less than ten minutes, so the test cluster's own key signs an older one.
    let [own_key, other_key] = ["sa", "api"].map(|name| format!("{}/{name}.key", local_tool("directory").ok().trim()));
    scene.one.with_token(Some(resigned(token, &own_key, |_| ()))).get("job").ok();
    let expired = resigned(token, &own_key, |claims| {
        let then = now() as u64 - 7200;
        (claims["iat"], claims["nbf"], claims["exp"]) = (then.into(), then.into(), (then + 3600).into());
    });
    let unsigned = format!("{}.{}.", BASE64URL_NOPAD.encode(br#"{"alg":"none"}"#), token.split('.').nth(1).unwrap());
    for (token, word) in [
        (None, "Authorization"),
        (Some("nonsense".into()), "token"),
        (Some(unsigned), "token"),
        (Some(expired), "expired"),
        (Some(resigned(token, &other_key, |_| ())), "sign"),
        (Some(scene.ns.token(Some("one"), "other")), "audience"),
        (Some(scene.ns.token(None, "holdfast")), "pod"),
    ] {
        scene.assert_all_refused(&scene.one.with_token(token), "job", (401, "Unauthenticated"), word);
    }
    scene.assert_unchanged();
}

#[test]
fn the_token_of_a_deleted_pod_is_refused_also_when_another_has_its_name() {
    let scene = Scene::new();
    scene.ns.delete(Kind::POD, "two");
    until("it is gone", || scene.ns.find(Kind::POD, "two").is_none() && scene.two.get("job").status == 401);
    scene.assert_all_refused(&scene.two, "job", (401, "Unauthenticated"), "two");
    scene.ns.idler("two", "job");
    scene.ns.callers("two", "job");
    scene.assert_all_refused(&scene.two, "job", (401, "Unauthenticated"), "two");
    scene.assert_unchanged();
}

#[test]
fn a_pod_outside_the_selector_or_the_namespace_is_refused() {
    let scene = Scene::new();
    scene.ns.idler("stranger", "other");
    let [stranger, _] = scene.ns.callers("stranger", "job");
    scene.assert_all_refused(&stranger, "job", (403, "Forbidden"), "selector");

    let abroad = scene.ns.sibling();
    abroad.lock("own", request("1h"));
    abroad.idler("one", "job");
    let [namesake, _] = abroad.callers("one", "own");
    scene.assert_all_refused(&namesake, "job", (404, "NotFound"), &abroad.name);
    assert_eq!(namesake.post(&format!("..%2F{}%2Fjob/release", scene.ns.name), proof(&scene.grant)).status, 404);

    abroad.lock("job", request("1h"));
    abroad.callers("one", "job");
    namesake.post("job/release", proof(&scene.grant)).assert_refused(409, "Lost", "no such grant");
    namesake.post("job/acquire", json!({})).ok();
    scene.assert_unchanged();
}

#[test]
fn the_owner_and_token_of_another_pod_are_of_no_use() {
    let scene = Scene::new();
    for verb in ["job/renew", "job/release"] {
        scene.two.post(verb, proof(&scene.grant)).assert_refused(409, "Lost", "no such grant");
    }
    let owner = json!({"owner": scene.grant["owner"]});
    scene.two.post("job/acquire", owner.clone()).assert_refused(409, "Held", "one");
    // Undoes an acquire of its own, of which there is none.
    scene.two.post("job/release", owner).ok();
    scene.assert_unchanged();
}

#[test]
fn an_elect_lock_a_missing_lock_and_a_key_that_is_not_allowed_are_refused() {
    let scene = Scene::new();
    let selector = json!({"matchLabels": {"app": "job"}});
    scene.ns.lock("elected", json!({"selector": selector, "suspend": true}));
    scene.ns.lock("greedy", json!({"selector": selector, "mode": "Request", "key": format!("not/{}", scene.ns.name)}));
    scene.ns.callers("one", "greedy");
    scene.assert_all_refused(&scene.one, "elected", (403, "Forbidden"), "Elect");
    scene.assert_all_refused(&scene.one, "greedy", (403, "Forbidden"), "key");
    scene.assert_all_refused(&scene.one, "missing", (404, "NotFound"), "missing");
    scene.one.post("job/steal", json!({})).assert_refused(404, "NotFound", "/acquire");
    scene.assert_unchanged();
}

#[test]
fn an_oversized_or_malformed_body_is_refused() {
    let scene = Scene::new();
    let send = |verb: &str, body: &[u8]| block_on(scene.one.send(Method::POST, &format!("job/{verb}"), body.to_vec()));
    for verb in ["acquire", "renew", "release"] {
        send(verb, format!("{}{:4096}", proof(&scene.grant), "").as_bytes()).assert_refused(413, "TooLarge", "4096");
        for body in [&b"{"[..], b"[]", b"owner=abcdefgh", b"{\"item\": \"\xff\"}", b"{} {}", br#"{"owner": 7}"#] {
            send(verb, body).assert_refused(400, "BadRequest", "JSON");
        }
    }
    for (body, word) in [
        (json!({"wait": 5}), "waitMs"),
        (json!({"waitMs": -1}), "waitMs"),
        (json!({"waitMs": 600_001}), "600000"),
        (json!({"owner": "short"}), "owner"),
        (json!({"item": ""}), "item"),
        (json!({"item": "x".repeat(257)}), "256"),
        (json!({"once": "x".repeat(257)}), "256"),
        (json!({"process": {"container": "a b", "startedAtMs": 1}}), "container"),
    ] {
        scene.one.post("job/acquire", body).assert_refused(400, "BadRequest", word);
    }
    scene.one.post("job/renew", json!({})).assert_refused(400, "BadRequest", "owner");
    scene.assert_unchanged();
}
