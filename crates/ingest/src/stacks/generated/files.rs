//! Following a perf map or a jitdump as its runtime writes it.

use super::super::live::GrowingFile;
use taut_recording::Interner;
use taut_symbols::jit::{Function, NameFormat};

pub struct FollowedFile {
    /// None once it has proved unusable.
    file: Option<Box<dyn GrowingFile>>,
    format: Box<dyn NameFormat>,
    unread: Vec<u8>,
}

impl FollowedFile {
    pub fn new(file: Box<dyn GrowingFile>, format: impl NameFormat + 'static) -> Self {
        Self { file: Some(file), format: Box::new(format), unread: Vec::new() }
    }

    /// The functions that were written since the last call, or about `most` of them. `is_last` says that no more will be.
    pub fn read(&mut self, most: usize, is_last: bool, interner: &Interner) -> Vec<Function> {
        let (Some(file), mut functions) = (&mut self.file, Vec::new()) else { return Vec::new() };
        let mut read_all = || {
            while functions.len() < most && file.read_more(&mut self.unread)? {
                let taken = self.format.read(&self.unread, &mut functions)?;
                self.unread.drain(..taken);
            }
            if is_last { self.format.finish(&self.unread, &mut functions) } else { Ok(()) }
        };
        if let Err(why) = read_all() {
            interner.warn(format!(
                "skipped the names of generated code in {}, since {why}",
                file.path().display()
            ));
            (self.file, functions) = (None, Vec::new());
        }
        functions
    }
}
