//! The operator's requests, from the API server's audit log.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use super::Object;
use super::faults::local_tool;

/// A place in the log.
pub struct Audit {
    path: String,
    offset: u64,
}

impl Audit {
    pub fn from_now() -> Self {
        let path = local_tool("audit-log").ok().trim().to_owned();
        Self { offset: std::fs::metadata(&path).unwrap().len(), path }
    }

    /// What the operator has asked since about one namespace, or about anything for "".
    /// Each reads like `patch pods/NAME` or `patch distributedlocks/NAME/status`.
    pub fn requests(&self, namespace: &str) -> Vec<String> {
        let (mut file, mut text) = (File::open(&self.path).unwrap(), String::new());
        file.seek(SeekFrom::Start(self.offset)).and_then(|_| file.read_to_string(&mut text)).unwrap();
        let whole_lines =
            text.split_inclusive('\n').filter(|line| line.starts_with(r#"{"kind""#) && line.ends_with('\n'));
        whole_lines
            .map(|line| serde_json::from_str::<Object>(line).unwrap())
            .filter(|it| it["user"]["username"] == "system:serviceaccount:holdfast:holdfast")
            .filter(|it| it["verb"] != "watch" || it["stage"] == "ResponseStarted")
            .filter(|it| namespace.is_empty() || it["objectRef"]["namespace"] == namespace)
            .map(|it| {
                let target = ["resource", "name", "subresource"].map(|part| it.text(&format!("/objectRef/{part}")));
                format!("{} {}", it.text("/verb"), target.join("/").trim_end_matches('/'))
            })
            .collect()
    }
}
