//! The options and exit codes of `holdfast run --redis`, and its promise to stop the work in time.

use rustix::process::Signal;

use crate::command::*;
use crate::harness::*;
use crate::proxy::{Admit, Proxy};
use crate::server::Server;

/// Ignores SIGTERM but says that it came, and has a child in a session of its own that ignores it too.
const STUBBORN: &str =
    r#"trap 'echo TERM' TERM; setsid sh -c 'trap "" TERM; echo $$; exec sleep 600' & while :; do wait; done"#;

on_each_flavour!(once_runs_again_after_a_failure_and_not_after_a_success);

async fn once_runs_again_after_a_failure_and_not_after_a_success(redis: Server) {
    let url = redis.url();
    Run::on(&url, "job --once monday", "echo ran; exit 3").exit().await.is(3, "ran\n");
    Run::on(&url, "job --once monday", "echo ran; kill -9 $$").exit().await.is(137, "ran\n");
    Run::on(&url, "job --once monday", "echo ran").exit().await.is(0, "ran\n");
    Run::on(&url, "job --once monday", "echo ran").exit().await.refuses(0, "already done");
    Run::on(&url, "job --once tuesday", "echo ran").exit().await.is(0, "ran\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn five_replicas_of_a_cron_job_run_each_tick_once() {
    let redis = Server::start();
    let ticks = "for tick in 1 2 3; do $RUN job --once $tick -- echo $tick; done";
    let exit = finish(&mut shell(&redis.url(), &format!("for replica in 1 2 3 4 5; do {ticks} & done; wait"))).await;
    exit.is(0, "1\n2\n3\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_gets_the_token_and_gives_the_status() {
    let redis = Server::start();
    let mut run = Run::on(&redis.url(), "job", "echo $HOLDFAST_FENCING_TOKEN; read line; exit 42");
    assert_eq!(run.line().await, token_in(&redis, "job").unwrap().to_string());
    run.send("\n").await;
    assert_eq!(run.exit().await.is(42, "").errors, "");
    finish(&mut shell(&redis.url(), "$RUN job -- /no/such/program")).await.refuses(127, "cannot run /no/such/program");
    finish(&mut shell(&redis.url(), "$RUN job -- /")).await.refuses(126, "cannot run /");
    assert_eq!(keys(&redis), ["holdfast:marker"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_taken_lock_is_waited_for_given_up_or_skipped() {
    let redis = Server::start();
    let guard = connect(&redis.url()).await.lock("job").await.unwrap();
    Run::on(&redis.url(), "job --wait 0", "echo ran")
        .exit()
        .await
        .refuses(75, "did not get job: it is held by process");
    Run::on(&redis.url(), "job --wait 200ms", "echo ran").exit().await.is(75, "");
    Run::on(&redis.url(), "job --skip", "echo ran").exit().await.refuses(0, "skipped job");

    let mut impatient = Run::on(&redis.url(), "job", "echo ran");
    assert!(impatient.error_line().await.contains("waiting for job: it is held by"));
    impatient.signal(Signal::TERM);
    impatient.exit().await.is(143, "");
    until(|| queue_length(&redis, "job") == 0).await;

    let mut patient = Run::on(&redis.url(), "job", "echo ran");
    patient.error_line().await;
    guard.release().await;
    patient.exit().await.is(0, "ran\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn skip_covers_neither_a_recovering_redis_nor_a_dead_waiter() {
    let redis = Server::start();
    let mut untrusting = holdfast(&format!("run job --skip --redis {}", redis.url()), "echo ran");
    finish(&mut untrusting).await.refuses(75, "may have lost its data");

    let guard = connect(&redis.url()).await.lock("job").await.unwrap();
    let mut dead = Run::on(&redis.url(), "job", "true");
    dead.error_line().await;
    dead.signal(Signal::KILL);
    dead.exit().await;
    guard.release().await;
    Run::on(&redis.url(), "job --skip", "echo ran").exit().await.is(0, "ran\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn min_hold_leaves_the_lock_taken_only_after_a_success() {
    let redis = Server::start();
    Run::on(&redis.url(), "job --min-hold 1h", "exit 1").exit().await.is(1, "");
    Run::on(&redis.url(), "job --min-hold 1h --skip", "echo ran").exit().await.is(0, "ran\n");
    Run::on(&redis.url(), "job --skip", "echo ran").exit().await.refuses(0, "minimum hold");
    assert!((3400..=3600).contains(&redis.ask::<u32>("TTL job")));
}

#[tokio::test(flavor = "multi_thread")]
async fn max_hold_stops_the_command_and_records_no_success() {
    let redis = Server::start();
    let mut run = Run::on(&redis.url(), "job --max-hold 2s --once monday", "trap 'exit 0' TERM; sleep 600 & wait");
    run.exit().await.is(76, "").says("lost job");
    Run::on(&redis.url(), "job --once monday", "echo ran").exit().await.is(0, "ran\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_options_are_refused_with_their_cause() {
    let redis = Server::start();
    for (words, cause) in [
        ("job --lease 30", "write it like"),
        ("job --lease 2h", "from 1s to 1h"),
        ("job --max-hold 1ms", "at least 100ms"),
        ("job --min-hold 200h", "at most 168h"),
        ("job --once=", "1 to 256 bytes"),
        ("a{b", "hash tag"),
        ("holdfast:marker", "reserved"),
    ] {
        Run::on(&redis.url(), words, "echo ran").exit().await.is(2, "").says(cause);
    }
    Run::on(&redis.url(), "job --lease 5m", "echo ran").exit().await.is(0, "ran\n").says("--recovery-wait");
}

/// Waits for the lock as a rival would, and checks that the process `pid` of the command is gone by then.
async fn assert_gone_before_a_successor(redis: &Server, pid: i32) {
    let _successor = soon(connect(&redis.url()).await.lock("job")).await.unwrap();
    // A process with SIGKILL pending never runs again, though a loaded machine may not have removed it yet.
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let pending = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("ShdPnd:")?.trim(), 16).ok());
    let doomed = pending.is_some_and(|signals| signals & 1 << (Signal::KILL.as_raw() - 1) != 0);
    assert!(doomed || !is_alive(pid), "process {pid} outlived its grant");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_cut_off_from_redis_gets_sigterm_and_is_killed_before_another_starts() {
    let redis = Server::start();
    let proxy = Proxy::to(&redis);
    let mut run = Run::on(&proxy.url(), "job --lease 10s --grace 3s", STUBBORN);
    let pid = run.pid_line().await;
    proxy.admit(Admit::Nobody);
    assert_gone_before_a_successor(&redis, pid).await;
    run.exit().await.is(76, "TERM\n").says("lost job");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_of_a_frozen_run_is_stopped_in_time() {
    let redis = Server::start();
    let mut run = Run::on(&redis.url(), "job --lease 5s --grace 2s", WORKER);
    let pid = run.pid_line().await;
    run.signal(Signal::STOP);
    assert_gone_before_a_successor(&redis, pid).await;
    run.signal(Signal::CONT);
    run.exit().await.is(76, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_is_killed_takes_all_of_the_commands_processes_with_it() {
    let redis = Server::start();
    let mut run = Run::on(&redis.url(), "job --lease 4s", STUBBORN);
    let pid = run.pid_line().await;
    run.signal(Signal::KILL);
    assert_gone_before_a_successor(&redis, pid).await;
    run.exit().await.is(-9, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_keeper_that_is_killed_or_frozen_leaves_no_process_either() {
    let redis = Server::start();
    for (fault, options, status) in [(Signal::KILL, "job", 137), (Signal::STOP, "job --max-hold 4s", 76)] {
        let mut run = Run::on(&redis.url(), options, &format!("echo $PPID; {STUBBORN}"));
        let (keeper, pid) = (run.pid_line().await, run.pid_line().await);
        signal(keeper, fault);
        assert_eq!(run.exit().await.status, status);
        assert!(!is_alive(pid) && token_in(&redis, "job").is_none());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_is_stopped_when_the_lock_turns_out_to_be_anothers() {
    let redis = Server::start();
    let mut run = Run::on(&redis.url(), "job --lease 4s", WORKER);
    run.pid_line().await;
    redis.run("SET job theirs");
    run.exit().await.is(76, "");
    assert_eq!(redis.ask::<String>("GET job"), "theirs");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_works_on_through_an_empty_restart_of_redis() {
    let mut redis = Server::start();
    let mut run = Run::on(&redis.url(), "job --lease 9s", WORKER);
    run.pid_line().await;
    let token = token_in(&redis, "job");
    redis.restart();
    until(|| token_in(&redis, "job") == token).await;
    run.send("\n").await;
    assert_eq!(run.exit().await.is(0, "").errors, "");
}

mod long {
    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn sigkill_is_in_time_under_the_shortest_lease() {
        let redis = Server::start();
        for _ in 0..20 {
            let proxy = Proxy::to(&redis);
            let mut run = Run::on(&proxy.url(), "job --lease 1s", STUBBORN);
            let pid = run.pid_line().await;
            proxy.admit(Admit::Nobody);
            assert_gone_before_a_successor(&redis, pid).await;
            run.exit().await.is(76, "TERM\n");
        }
    }
}
