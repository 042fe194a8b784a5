//! The Python client, in a pod that borrows this machine's Python.

use super::super::request;
use crate::support::*;

#[test]
fn the_python_client_keeps_two_threads_of_one_pod_apart() {
    let ns = Namespace::shared();
    ns.lock("job", request("10s"));
    let files = json!({
        "holdfast_client.py": include_str!("../../../../examples/holdfast_client.py"),
        "threads.py": include_str!("threads.py"),
    });
    ns.put(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "code"}, "data": files}));
    let found = "import os, sys; print(os.path.realpath(sys.executable), sys.base_prefix)";
    let found = Program::new("python3").arg("-c").arg(found).ok();
    let (python, home) = found.trim().split_once(' ').unwrap();

    let mut worker = Worker::run("job", "", "")
        .container("image", "localhost/busybox:dev")
        .container("command", json!([python, "/code/threads.py"]))
        .spec("restartPolicy", "Never")
        .env("PYTHONPATH", "/code")
        .env("PYTHONDONTWRITEBYTECODE", 1)
        .mount("/code", json!({"name": "code", "configMap": {"name": "code"}}));
    let folders = std::collections::BTreeSet::from(["/usr", "/lib", "/lib64", home]);
    for (index, folder) in folders.into_iter().filter(|it| std::path::Path::new(it).exists()).enumerate() {
        worker = worker.mount(folder, json!({"name": format!("host-{index}"), "hostPath": {"path": folder}}));
    }
    ns.pod("python", &worker);
    assert_eq!(ns.await_exit("python"), 0, "{}", ns.logs("python"));
    assert_eq!(ns.turns("job").assert_exclusive().len(), 20);
}
