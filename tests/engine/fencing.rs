//! `examples/fencing.sql` on a real PostgreSQL.

use holdfast::{Options, Token};
use rustix::process::Signal;
use tempfile::TempDir;
use tokio::process::Command;

use crate::command::*;
use crate::harness::*;
use crate::server::{Server, tool};

const EXAMPLE: &str = include_str!("../../examples/fencing.sql");

/// A server with the example and a table `invoices`. It listens only on a socket in its folder.
struct Postgres {
    server: Run,
    folder: TempDir,
}

/// PostgreSQL refuses to run as root, so root takes another number in a user namespace.
fn unprivileged(name: &str) -> Command {
    let path = tool(&format!("postgres/bin/{name}"));
    if !rustix::process::geteuid().is_root() {
        return program(path);
    }
    let mut command = program("unshare");
    command.args(["--user", "--map-user=nobody"]).arg(path);
    command
}

impl Postgres {
    async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let made = finish(unprivileged("initdb").args(["--no-sync", "-U", "postgres"]).arg(folder.path())).await;
        assert_eq!(made.status, 0, "{made:?}");
        let mut command = unprivileged("postgres");
        command.args(["-F", "-h", "", "-k"]).arg(folder.path()).arg("-D").arg(folder.path());
        let mut postgres = Self { server: Run::start(&mut command), folder };
        loop {
            let line = postgres.server.error_line().await;
            assert!(!line.is_empty(), "PostgreSQL did not start");
            if line.contains("ready to accept connections") {
                break;
            }
        }
        postgres.ask(&format!("{EXAMPLE} CREATE TABLE invoices (author text)")).await.is(0, "");
        postgres
    }

    fn client(&self, mut command: Command) -> Command {
        let path = format!("{}:{}", tool("postgres/bin").display(), std::env::var("PATH").unwrap());
        command.env("PATH", path).env("PGHOST", self.folder.path()).env("PGUSER", "postgres");
        command
    }

    fn psql(&self) -> Command {
        let mut command = self.client(program("psql"));
        command.args(["-qAt", "-v", "ON_ERROR_STOP=1"]);
        command
    }

    async fn ask(&self, sql: &str) -> Exit {
        finish(self.psql().args(["-c", sql])).await
    }

    /// A transaction that is left open. It prints a line once it has written.
    async fn begin(&self, token: Token, author: &str) -> Run {
        let mut session = Run::start(&mut self.psql());
        session.send(&format!("BEGIN; {}; SELECT 'written';\n", write(token, author))).await;
        session
    }

    async fn await_a_blocked_session(&self) {
        soon(async { while self.ask("SELECT 1 FROM pg_locks WHERE NOT granted").await.output.is_empty() {} }).await;
    }
}

impl Drop for Postgres {
    /// SIGKILL alone would leave its shared memory behind.
    fn drop(&mut self) {
        let pid = self.server.pid();
        self.server.signal(Signal::QUIT);
        while is_alive(pid) {
            std::thread::sleep(ms(5));
        }
    }
}

fn write(token: Token, author: &str) -> String {
    format!("SELECT fence('billing', {token}); INSERT INTO invoices VALUES ('{author}')")
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_turns_away_a_holder_that_writes_after_its_successor() {
    let (postgres, mut redis) = (Postgres::start().await, Server::start());
    let paused = take(&connect(&redis.url()).await, "billing", Options::new().max_hold(ms(1000))).await;
    assert_eq!(postgres.ask(&write(paused.token(), "first")).await.status, 0);
    let mut slow = postgres.begin(paused.token(), "first").await;
    slow.skip_to("written").await;

    // The successor comes from a Redis that knows of no token, and waits for the transaction that is open.
    redis.restart();
    let locks = connect_with(wary(&redis.url(), "1s")).await;
    let successor = succeed(&paused, &locks).await;
    let mut next = postgres.begin(successor.token(), "second").await;
    postgres.await_a_blocked_session().await;
    slow.send("COMMIT;\n").await;
    next.skip_to("written").await;

    let mut late = postgres.begin(paused.token(), "late").await;
    postgres.await_a_blocked_session().await;
    next.send("COMMIT; \\q\n").await;
    late.exit().await.is(3, "").says("is stale");
    successor.release().await;

    let usage: Vec<_> = EXAMPLE.lines().skip_while(|line| !line.contains("holdfast run")).take(2).collect();
    let usage = usage.join("\n").replace("--  ", "").replace("holdfast run", "$RUN");
    std::fs::write(postgres.folder.path().join("invoices.sql"), "INSERT INTO invoices VALUES ('third')").unwrap();
    let exit = finish(postgres.client(shell(&redis.url(), &usage)).current_dir(&postgres.folder)).await;
    assert_eq!(exit.status, 0, "{exit:?}");
    postgres.ask("SELECT author FROM invoices").await.is(0, "first\nfirst\nsecond\nthird\n");
}
