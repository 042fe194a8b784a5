//! The manual's health check for Argo CD, run on real resources by the Lua in a Redis.

use crate::support::outside::LoopbackRedis;
use crate::support::*;

#[test]
fn the_health_check_follows_the_ready_condition() {
    let (_, check) = include_str!("../../../docs/install.md").split_once("_DistributedLock: |").unwrap();
    let check = check.split("```").next().unwrap();
    let (ns, redis) = (Namespace::unserved(), LoopbackRedis::start());
    let health = |lock| {
        let resource = ns.get(Kind::LOCK, lock).0;
        redis.eval(&format!("local obj = cjson.decode([==[{resource}]==]) return (function() {check} end)().status"))
    };
    ns.lock("job", json!({"leaseDuration": "1h"}));
    ns.lock("dangling", json!({"lockRef": "absent"}));
    assert_eq!(health("job"), "Progressing");

    let _operator = ns.operator(&redis).start();
    until("both are judged", || [health("job"), health("dangling")] == ["Healthy", "Degraded"]);
    redis.eval("return redis.call('FLUSHALL')");
    ns.await_reason("job", "Ready", "RedisRecovering");
    assert_eq!(health("job"), "Progressing");
}
