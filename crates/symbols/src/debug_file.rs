//! Finding the separate debug file of a binary, where gdb would, and refusing one from another build.

use crate::binary::Binary;
use std::fmt::Write;
use std::path::{Path, PathBuf};

/// Warns of each file that lies in the right place and does not belong to `binary`.
pub fn find(binary: &Binary, roots: &[PathBuf], warnings: &mut Vec<String>) -> Option<Binary> {
    let mut candidates = by_build_id(&binary.build_id, roots);
    if let (Some((name, _)), Some(folder)) = (&binary.debug_link, binary.path.parent()) {
        candidates.extend([folder.join(name), folder.join(".debug").join(name)]);
        for root in roots {
            candidates
                .extend([root.join(folder.strip_prefix("/").unwrap_or(folder)).join(name), root.join(name)]);
        }
    }
    candidates.retain(|path| *path != binary.path);
    let belongs = |debug: &Binary| match &binary.debug_link {
        Some((_, checksum)) if binary.build_id.is_empty() => checksum_of(debug) == Some(*checksum),
        _ => debug.build_id == binary.build_id,
    };
    first_that(belongs, candidates, &binary.path, warnings)
}

/// The file into which `dwz` moved what several debug files share.
pub fn find_shared(debug: &Binary, roots: &[PathBuf], warnings: &mut Vec<String>) -> Option<Binary> {
    let (name, build_id) = debug.shared_debug_link.as_ref()?;
    let mut candidates = by_build_id(build_id, roots);
    candidates.extend(debug.path.canonicalize().ok().and_then(|path| Some(path.parent()?.join(name))));
    first_that(|shared| shared.build_id == *build_id, candidates, &debug.path, warnings)
}

fn first_that(
    belongs: impl Fn(&Binary) -> bool,
    candidates: Vec<PathBuf>,
    owner: &Path,
    warnings: &mut Vec<String>,
) -> Option<Binary> {
    for path in candidates.into_iter().filter(|path| path.is_file()) {
        let problem = match Binary::open(&path) {
            Ok(debug) if belongs(&debug) => return Some(debug),
            Ok(_) => format!("stale: it is from another build of {}", owner.display()),
            Err(error) => format!("unreadable: {error}"),
        };
        warnings.push(format!("skipped the debug file {}, which is {problem}", path.display()));
    }
    None
}

fn by_build_id(build_id: &[u8], roots: &[PathBuf]) -> Vec<PathBuf> {
    let Some((first, rest)) = build_id.split_first() else { return Vec::new() };
    let mut name = format!(".build-id/{first:02x}/");
    rest.iter().for_each(|byte| _ = write!(name, "{byte:02x}"));
    roots.iter().map(|root| root.join(format!("{name}.debug"))).collect()
}

fn checksum_of(binary: &Binary) -> Option<u32> {
    let (mut hasher, mut buffer) = (crc32fast::Hasher::new(), vec![0; 1 << 20]);
    for offset in (0..binary.length()).step_by(buffer.len()) {
        let length = buffer.len().min((binary.length() - offset) as usize);
        binary.read_into(crate::binary::FileOffset(offset), &mut buffer[..length])?;
        hasher.update(&buffer[..length]);
    }
    Some(hasher.finalize())
}
