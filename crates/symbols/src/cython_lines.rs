//! From the lines of the C that Cython wrote to those of its source. A comment before each statement gives the line.

use crate::source_frame::SourceFrame;
use rustc_hash::FxHashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::time::SystemTime;

const MAX_FILE_BYTES: u64 = 256 << 20;

/// Each line of the C at which the code of another source line starts, in order.
type Markers = Vec<(u32, String, u32)>;

pub struct CythonLines {
    /// A file that was written later is of another build.
    built: Option<SystemTime>,
    files: FxHashMap<String, Markers>,
}

/// `/* "grid/algos.pyx":12`
fn marker(line: &[u8]) -> Option<(&str, u32)> {
    let (file, number) =
        str::from_utf8(line.trim_ascii().strip_prefix(b"/* \"")?).ok()?.rsplit_once("\":")?;
    Some((file, number.parse().ok()?))
}

fn markers(code: impl Read, path: &Path) -> Markers {
    let mut found = FxHashMap::<String, String>::default();
    // A source is named from the root of its package.
    let mut locate = |name: &str| {
        let search =
            || path.ancestors().skip(1).map(|folder| folder.join(name)).find(|place| place.is_file());
        found
            .entry(name.into())
            .or_insert_with(|| search().map_or(name.into(), |place| place.display().to_string()))
            .clone()
    };
    let lines = BufReader::new(code.take(MAX_FILE_BYTES)).split(b'\n').map_while(Result::ok).zip(1..);
    lines.filter_map(|(text, own)| marker(&text).map(|(file, line)| (own, locate(file), line))).collect()
}

impl CythonLines {
    pub fn new(binary: &Path) -> Self {
        Self {
            built: fs::metadata(binary).and_then(|binary| binary.modified()).ok(),
            files: FxHashMap::default(),
        }
    }

    /// Leaves the frame as it is if the C is gone.
    pub fn translate(&mut self, frame: &mut SourceFrame) {
        let Some(path) = &frame.file else { return };
        let read = || {
            let metadata = fs::metadata(path).ok().filter(|metadata| metadata.is_file())?;
            self.built
                .is_none_or(|built| metadata.modified().is_ok_and(|written| written <= built))
                .then_some(())?;
            Some(markers(File::open(path).ok()?, path.as_ref()))
        };
        let markers = self.files.entry(path.clone()).or_insert_with(|| read().unwrap_or_default());
        if let Some((_, file, line)) =
            markers[..markers.partition_point(|marker| marker.0 <= frame.line)].last()
        {
            (frame.file, frame.line) = (Some(file.clone()), *line);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::markers;
    use crate::fields::damaged_copies;

    #[test]
    fn markers_are_found_in_order_whatever_else_the_file_holds() {
        let code = b"int a;\r\n  /* \"x/y.pyx\":12\r\n * \xff\n */\n/* \"no\":line\n/* \"z.pxd\":3\n";
        assert_eq!(markers(&code[..], "".as_ref()), [(2, "x/y.pyx".into(), 12), (6, "z.pxd".into(), 3)]);
        assert!(damaged_copies(code, 2000).all(|code| markers(&code[..], "".as_ref()).is_sorted()));
    }
}
