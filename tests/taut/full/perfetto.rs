//! Reading a trace with Perfetto's own trace processor.

use crate::harness::{TestDir, repository, succeed};
use serde_json::Value;
use std::process::Command;

impl TestDir {
    /// Exports `r.rec`, checks that Perfetto's own trace processor finds no fault, and returns its answers.
    #[track_caller]
    pub fn perfetto<const N: usize>(&self, queries: [&str; N]) -> [Value; N] {
        self.run("taut export r.rec --format perfetto -fo r.pftrace");
        self.read_perfetto("r.pftrace", queries)
    }

    #[track_caller]
    pub fn read_perfetto<const N: usize>(&self, file: &str, queries: [&str; N]) -> [Value; N] {
        let mut reader = Command::new(repository("target/tools/python/bin/python"));
        reader.arg(repository("tests/tools/perfetto_query.py")).arg(self.path(file)).args(queries);
        reader.arg("select name, value from stats where value > 0 and severity != 'info'");
        let mut tables: Vec<Value> = serde_json::from_str(&succeed(&mut reader)).unwrap();
        assert_eq!(tables.pop(), Some(Value::Array(vec![])), "the import had errors");
        tables.try_into().unwrap()
    }
}
