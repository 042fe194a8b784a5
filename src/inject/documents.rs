//! YAML as kubectl reads it: version 1.1, where a plain `yes` is true and `0644` is octal.

use anyhow::{Context, Result};
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

/// One document's own text, so that it can be passed on untouched.
pub struct Document<'a> {
    pub text: &'a str,
    first_line: usize,
}

fn is_separator(line: &str) -> bool {
    line.strip_prefix("---").is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t', '\r', '\n', '#']))
}

fn is_filler(line: &str) -> bool {
    let rest = if is_separator(line) { &line[3..] } else { line };
    rest.trim().is_empty() || rest.trim_start().starts_with('#')
}

impl<'a> Document<'a> {
    /// The pieces, joined, are the manifest.
    pub fn split(manifest: &'a str) -> Vec<Self> {
        let (mut documents, mut start, mut end, mut first_line) = (Vec::new(), 0, 0, 1);
        for (line, number) in manifest.split_inclusive('\n').zip(1..) {
            if is_separator(line) {
                documents.push(Self { text: &manifest[start..end], first_line });
                (start, first_line) = (end, number);
            }
            end += line.len();
        }
        documents.push(Self { text: &manifest[start..], first_line });
        documents
    }

    /// The separator and the comments at the top, and the rest.
    fn parts(&self) -> (&'a str, &'a str) {
        self.text.split_at(self.text.split_inclusive('\n').take_while(|line| is_filler(line)).map(str::len).sum())
    }

    pub fn parse(&self) -> Result<Value> {
        let (head, body) = self.parts();
        let options = serde_saphyr::options! {
            legacy_octal_numbers: true,
            duplicate_keys: DuplicateKeyPolicy::LastWins,
            emit_comments: false,
            // The lines around a mistake may be a Secret's.
            with_snippet: false,
        };
        let read = |text: &str| serde_saphyr::from_str_with_options(text, options.clone());
        // Read again with the lines before it left blank, so that an error names the manifest's own line.
        let in_place = |_| read(&("\n".repeat(self.first_line - 1 + head.lines().count()) + body));
        read(body).or_else(in_place).context("the manifest is not valid YAML")
    }

    /// The document with another content.
    pub fn with(&self, value: &Value) -> Result<String> {
        let (head, body) = self.parts();
        let separator = if is_separator(body) { "---\n" } else { "" };
        let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
        Ok([head, separator, &serde_saphyr::to_string_with_options(value, options)?].concat())
    }
}
