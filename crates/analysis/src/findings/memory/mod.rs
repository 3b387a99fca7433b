//! The findings about memory. They need no replay, and have no gain.

mod growth;
mod out_of_memory;

pub use growth::growth;
pub use out_of_memory::out_of_memory;

use super::finding::Finding;
use crate::memory::Line;

impl Finding {
    fn at_line(self, line: &Line) -> Self {
        let function = Some(line.function.clone()).filter(|name| !name.starts_with('<'));
        Self { function, file: line.file.clone(), line: line.line, ..self }
    }
}
