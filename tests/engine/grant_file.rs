//! `holdfast run --grant-file` and `holdfast check`, on a file that changes as a mounted annotation does.

use tempfile::TempDir;

use crate::command::*;
use crate::harness::*;

struct Mount(TempDir);

impl Mount {
    fn new(text: &str) -> Self {
        let mount = Self(tempfile::tempdir().unwrap());
        mount.write(text);
        mount
    }

    fn write(&self, text: &str) {
        std::fs::write(self.0.path().join("next"), text).unwrap();
        std::fs::rename(self.0.path().join("next"), self.0.path().join("grant")).unwrap();
    }

    fn run(&self, options: &str, script: &str) -> Run {
        let mut command = holdfast(format!("run --grant-file grant {options}").trim_end(), script);
        Run::start(command.current_dir(&self.0).env("HOLDFAST_POD_NAME", "me"))
    }

    async fn check(&self, file: &str) -> Exit {
        let mut command = program(HOLDFAST);
        finish(command.args(["check", "--grant-file", file]).current_dir(&self.0).env("HOLDFAST_POD_NAME", "me")).await
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

fn grant(pod: &str, token: u64, seconds: i64) -> String {
    format!("{pod} {token} {}", now() + seconds)
}

#[tokio::test(flavor = "multi_thread")]
async fn check_passes_only_under_an_unexpired_grant_for_this_pod() {
    let good = grant("me", 7, 600);
    for (text, status) in
        [(&*good, 0), (&format!("{good}\r\n"), 0), (&grant("me", 7, 0), 1), (&grant("twin", 7, 600), 1), ("", 1)]
    {
        Mount::new(text).check("grant").await.is(status, "");
    }
    Mount::new("true").check("grant").await.refuses(2, "a grant reads");
    Mount::new("").check("typo").await.refuses(2, "cannot read typo");
}

#[tokio::test(flavor = "multi_thread")]
async fn run_waits_for_a_grant_that_is_its_own_and_long_enough() {
    for text in ["", &grant("twin", 6, 600), &grant("me", 6, 2)] {
        let mount = Mount::new(text);
        mount.run("--wait 0", "echo ran").exit().await.refuses(75, "holds no grant");
        let mut run = mount.run("", "echo $HOLDFAST_FENCING_TOKEN; exit 3");
        assert!(run.error_line().await.contains("waiting for a grant"));
        mount.write(&grant("me", 7, 600));
        run.exit().await.is(3, "7\n");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_gets_sigterm_before_the_expiry_and_is_then_killed() {
    let expiry = now() + 7;
    let mount = Mount::new(&format!("me 7 {expiry}"));
    let exit = mount.run("--grace 3s", "trap 'date +%s' TERM; while :; do sleep 600 & wait; done").exit().await;
    assert_eq!(exit.status, 76, "{exit:?}");
    assert!((expiry - 4..expiry).contains(&exit.output.trim().parse().unwrap()), "{exit:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_renewed_grant_keeps_the_command_running() {
    let expiry = now() + 6;
    let mount = Mount::new(&format!("me 7 {expiry}"));
    let mut run = mount.run("--grace 100ms", WORKER);
    run.pid_line().await;
    mount.write(&grant("me", 7, 600));
    until(|| now() > expiry).await;
    run.send("\n").await;
    run.exit().await.is(0, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_is_stopped_when_the_grant_goes_or_is_a_new_one() {
    for text in ["", &grant("me", 8, 600)] {
        let mount = Mount::new(&grant("me", 7, 600));
        let mut run = mount.run("", WORKER);
        run.pid_line().await;
        mount.write(text);
        run.exit().await.is(76, "");
    }
}
