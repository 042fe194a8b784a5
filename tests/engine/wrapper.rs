//! `holdfast run` as a Unix wrapper: in a pipeline, on a terminal, as PID 1 and inside itself.

use rustix::process::Signal;

use crate::command::*;
use crate::harness::*;
use crate::server::{Server, tool};

#[tokio::test(flavor = "multi_thread")]
async fn it_is_transparent_in_a_pipeline() {
    let redis = Server::start();
    for (script, output) in [
        ("printf 'b\\na\\n' | $RUN job -- sort | tr a-z A-Z", "A\nB\n"),
        ("$RUN job -- yes | head -n 1; echo ${PIPESTATUS[0]}", "y\n141\n"),
        ("$RUN job -- sh -c 'echo three >&3' 3>&1", "three\n"),
        ("$RUN job -- printf '[%s]' '' 'a b' '$HOME' --skip", "[][a b][$HOME][--skip]"),
        ("$RUN job -- printf %s $'\\xff' | od -An -tx1", " ff\n"),
        ("$RUN job -- echo ran <&- 2>&-", "ran\n"),
        ("a=$(ls /proc/self/fd) b=$($RUN job -- ls /proc/self/fd); [[ $a == $b ]] || echo $b", ""),
        ("trap '' HUP; $RUN job -- sh -c 'kill -HUP $$; echo alive'", "alive\n"),
    ] {
        let exit = finish(&mut shell(&redis.url(), script)).await;
        assert_eq!((exit.status, &*exit.output, &*exit.errors), (0, output, ""), "{script}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn signals_reach_the_command_which_keeps_the_lock_while_it_winds_down() {
    let redis = Server::start();
    let traps = r#"for s in HUP USR1 USR2 TERM; do trap "echo $s" $s; done; echo $PPID; until read line; do :; done"#;
    let mut run = Run::on(&redis.url(), "job", traps);
    let keeper = run.pid_line().await;
    // A service manager signals every process of the service, the keeper too.
    signal(keeper, Signal::TERM);
    for (which, name) in [(Signal::HUP, "HUP"), (Signal::USR1, "USR1"), (Signal::USR2, "USR2"), (Signal::TERM, "TERM")]
    {
        run.signal(which);
        assert_eq!(run.line().await, name);
    }
    assert!(token_in(&redis, "job").is_some());
    run.send("\n").await;
    run.exit().await.is(0, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_lock_is_released_only_when_what_the_command_left_behind_is_gone() {
    let redis = Server::start();
    let daemon =
        r#"exec 3<&0; setsid sh -c 'trap "echo TERM" TERM; echo $$; kill $0; until read l <&3; do :; done' $$ & wait"#;
    let mut run = Run::on(&redis.url(), "job --grace 20s", daemon);
    let pid = run.pid_line().await;
    assert_eq!(run.line().await, "TERM");
    assert!(token_in(&redis, "job").is_some() && is_alive(pid));
    run.send("\n").await;
    run.exit().await.is(143, "");
    assert!(token_in(&redis, "job").is_none() && !is_alive(pid));
}

#[tokio::test(flavor = "multi_thread")]
async fn it_leaves_no_orphan_for_a_first_process_that_collects_none() {
    let redis = Server::start();
    let _guard = connect(&redis.url()).await.lock("taken").await.unwrap();
    let runs = "import os, subprocess
for name in ['free', 'taken', 'a{b']:
    subprocess.run([*os.environ['RUN'].split(), name, '--skip', '--', 'true'])
print([name for name in os.listdir('/proc') if name.isdigit()])";
    let start = "unshare --user --map-root-user --pid --fork --mount-proc \"$PYTHON\" -c \"$SCRIPT\"";
    let mut command = shell(&redis.url(), start);
    finish(command.env("PYTHON", tool("python/bin/python")).env("SCRIPT", runs)).await.is(0, "['1']\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_leaves_a_stopped_process_in_a_daemons_group_alone() {
    let redis = Server::start();
    let state = "cut -d' ' -f3 /proc/$!/stat";
    let daemon = format!(
        "sleep 600 & kill -STOP $!; until [ $({state}) = T ]; do :; done; $RUN job -- sleep 0.1; {state}; kill -KILL $!"
    );
    let mut command = crate::command::shell(&redis.url(), r#"setsid -w sh -c "$DAEMON""#);
    crate::command::finish(command.env("DAEMON", daemon)).await.is(0, "T\n");
}

/// An interactive bash on a terminal of its own.
fn terminal(redis: &Server) -> Run {
    let mut script = program("script");
    script.args(["--quiet", "--return", "--command", "exec bash --norc --noediting -i", "/dev/null"]);
    Run::start(with_redis(script.env("SHELL", "/bin/sh").env("TERM", "dumb"), &redis.url()))
}

#[tokio::test(flavor = "multi_thread")]
async fn on_a_terminal_the_command_reads_keys_and_is_suspended_and_resumed() {
    let redis = Server::start();
    let mut terminal = terminal(&redis);
    terminal.send("$RUN job -- sh -c 'test -t 0 && echo tty$((1)); read a </dev/tty; echo got-$a; exit 7'\n").await;
    terminal.skip_to("tty1").await;
    terminal.send("\x1a").await;
    while !terminal.line().await.contains("Stopped") {}
    assert!(token_in(&redis, "job").is_some());
    terminal.send("fg; echo status-$?\nkeys\n").await;
    terminal.skip_to("got-keys").await;
    terminal.skip_to("status-7").await;
    assert_eq!(token_in(&redis, "job"), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn ctrl_c_reaches_the_command_once_and_ends_a_shell_loop() {
    let redis = Server::start();
    let mut terminal = terminal(&redis);
    let counting = "trap \"n=\\$((n+1)); echo caught\\$n\" INT; echo up$((1)); until read a; do :; done; echo total$n";
    terminal.send(&format!("$RUN job -- sh -c '{counting}'\n")).await;
    terminal.skip_to("up1").await;
    terminal.send("\x03").await;
    terminal.skip_to("caught1").await;
    terminal.send("\n").await;
    terminal.skip_to("total1").await;

    terminal.send("bash -c 'for n in 2 3; do $RUN job -- sh -c \"echo up$n; exec sleep 600\"; done'\n").await;
    terminal.skip_to("up2").await;
    terminal.send("\x03").await;
    terminal.send("echo status-$?\n").await;
    terminal.skip_to("status-130").await;
    assert_eq!(token_in(&redis, "job"), None);
}

/// `holdfast run` as the first process of a new PID namespace.
fn as_pid_1(redis: &Server, more: &str, script: &str) -> Run {
    let start =
        format!("exec unshare --user --map-root-user --pid --fork --kill-child {more} $RUN job -- sh -c \"$SCRIPT\"");
    Run::start(shell(&redis.url(), &start).env("SCRIPT", script))
}

#[tokio::test(flavor = "multi_thread")]
async fn as_pid_1_it_collects_orphans_and_passes_sigterm_on() {
    let redis = Server::start();
    let script = "cat /proc/1/comm
        orphan=$(sh -c 'true & echo $!'); while test -e /proc/$orphan; do sleep 0.02; done
        $RUN job --wait 0 -- echo nested
        trap 'echo TERM; exit 5' TERM; kill -TERM 1; sleep 600 & wait";
    as_pid_1(&redis, "--mount-proc", script).exit().await.is(5, "holdfast\nnested\nTERM\n");
    assert_eq!(token_in(&redis, "job"), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_does_not_start_a_command_that_it_could_not_find_again() {
    as_pid_1(&Server::start(), "", "echo ran").exit().await.refuses(1, "/proc");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nested_run_reenters_with_the_same_token_and_lease() {
    let redis = Server::start();
    let say = "echo $HOLDFAST_FENCING_TOKEN; read line";
    let script = format!("$RUN job --wait 0 -- $RUN job --wait 0 -- sh -c '{say}; exit 3'; echo $?; {say}");
    let mut run = Run::on(&redis.url(), "job --lease 10s", &script);
    let token = run.line().await;
    assert_eq!(hold_count_in(&redis, "job"), Some(3));
    assert!(redis.ask::<u32>("PTTL job") <= 10_000, "a dead holder's lock would outlast its lease");
    run.send("\n").await;
    assert_eq!((run.line().await, run.line().await, hold_count_in(&redis, "job")), ("3".into(), token, Some(1)));
    run.send("\n").await;
    run.exit().await.is(0, "");
    assert_eq!(token_in(&redis, "job"), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nested_run_does_not_wait_for_its_own_parent_after_a_flush() {
    let redis = Server::start();
    let mut run = Run::on(&redis.url(), "job", &format!("{WORKER}; $RUN job -- echo nested"));
    run.pid_line().await;
    redis.run("FLUSHALL");
    run.send("\n").await;
    run.exit().await.is(0, "nested\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_descendant_reenters_and_only_the_same_lock() {
    let (redis, other) = (Server::start(), Server::start());
    let _theirs = connect(&other.url()).await.lock("job").await.unwrap();
    let elsewhere = format!("$RUN job --wait 0 --redis {} -- echo ran", other.url());
    Run::on(&redis.url(), "job", &elsewhere).exit().await.refuses(75, "held by");
    Run::on(&redis.url(), "job", "$RUN job --once monday -- echo ran")
        .exit()
        .await
        .refuses(2, "an outer run holds job");

    let mut outer = Run::on(&redis.url(), "job", "printenv HOLDFAST_HELD; read line");
    let mut copycat = shell(&redis.url(), "$RUN job --wait 0 -- echo ran");
    finish(copycat.env("HOLDFAST_HELD", outer.line().await)).await.refuses(75, "held by");
}
