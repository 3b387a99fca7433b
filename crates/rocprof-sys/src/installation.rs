//! The files of an installation of rocprof-sys: its commands, the user library, headers and a Python module.

use crate::brand::{Brand, TOOLS};
use crate::files::{Content, Files, quoted};
use crate::settings::{Environment, variable};
use anyhow::anyhow;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};

pub const SETUP_SCRIPT: &str = "share/rocprofiler-systems/setup-env.sh";
const LIBRARY: &str = "lib/librocprof-sys-user.so.1";
const PYTHON_FOLDER: &str = "lib/python/site-packages";

/// Some releases put their first two version numbers into the library's name.
const LAST_MINOR_VERSION: u32 = 13;

const PYTHON: [(&str, &str); 4] = [
    ("__init__", include_str!("../files/rocprofsys/__init__.py")),
    ("__main__", include_str!("../files/rocprofsys/__main__.py")),
    ("profiler", include_str!("../files/rocprofsys/profiler.py")),
    ("user", include_str!("../files/rocprofsys/user.py")),
];

fn shared_files() -> Files {
    let mut files = vec![(LIBRARY.into(), Content::of(include_bytes!(concat!(env!("OUT_DIR"), "/user.so"))))];
    let versions = (0..=LAST_MINOR_VERSION)
        .map(|minor| format!(".1.{minor}"))
        .chain(["", ".0", ".0.1", ".1"].map(Into::into));
    for version in versions {
        let names = ["rocprof-sys-user", "rocprof-sys-causal-api", "omnitrace-user"]
            .map(|name| format!("lib/lib{name}.so{version}"));
        let link = |name| (name, Content::Link(LIBRARY["lib/".len()..].into()));
        files.extend(names.into_iter().filter(|name| name != LIBRARY).map(link));
    }
    for brand in Brand::ALL {
        let file = |path: &str, text: &str| (brand.rename(path), Content::of(brand.rename(text)));
        files.push(file("include/rocprofiler-systems/user.h", include_str!("../files/user.h")));
        for header in ["causal", "types", "categories"] {
            files.push(file(&format!("include/rocprofiler-systems/{header}.h"), "#include \"user.h\"\n"));
        }
        files.push(file(
            "lib/cmake/rocprofiler-systems/rocprofiler-systems-config.cmake",
            include_str!("../files/config.cmake"),
        ));
        files.extend(
            PYTHON.map(|(module, text)| file(&format!("{PYTHON_FOLDER}/rocprofsys/{module}.py"), text)),
        );
    }
    files
}

pub fn installed_files(prefix: &Path) -> anyhow::Result<Files> {
    let (mut files, program) = (shared_files(), std::env::current_exe()?);
    let search_paths = [
        ("PATH", "bin"),
        ("LD_LIBRARY_PATH", "lib"),
        ("LIBRARY_PATH", "lib"),
        ("CPATH", "include"),
        ("CMAKE_PREFIX_PATH", ""),
        ("PYTHONPATH", PYTHON_FOLDER),
    ];
    let export = |(name, folder)| {
        format!("export {name}={}${{{name}:+:\"${name}\"}}\n", quoted(prefix.join(folder).display()))
    };
    for brand in Brand::ALL {
        files.extend(
            TOOLS.map(|tool| (format!("bin/{}-{tool}", brand.command), Content::Link(program.clone()))),
        );
        files.push((brand.rename(SETUP_SCRIPT), Content::of(search_paths.map(export).concat())));
    }
    Ok(files)
}

/// Unpacks this build's library and module into a private folder, so that a run does not depend on what is installed.
fn unpacked() -> anyhow::Result<PathBuf> {
    let (files, folder) = (shared_files(), taut_collector::private_folder().map_err(|why| anyhow!(why))?);
    let folder = folder.join(format!(
        "rocprof-sys-{:08x}",
        BuildHasherDefault::<DefaultHasher>::new().hash_one(&files) as u32
    ));
    files.iter().try_for_each(|(name, content)| content.put(&folder.join(name)))?;
    Ok(folder)
}

/// Adds the user library and the Python module to the search paths. The program may have been linked with
/// rocprof-sys's library, which need not be installed any more.
pub fn provide_library(environment: &mut Environment) -> anyhow::Result<()> {
    let folder = unpacked()?;
    for (name, path, comes_first) in [
        ("LD_PRELOAD", LIBRARY, false),
        ("LD_LIBRARY_PATH", "lib", false),
        ("PYTHONPATH", PYTHON_FOLDER, true),
    ] {
        let mut list = Vec::from_iter(variable(environment, name).filter(|present| !present.is_empty()));
        list.insert(if comes_first { 0 } else { list.len() }, folder.join(path).into());
        environment.insert(name.into(), list.join(":".as_ref()));
    }
    Ok(())
}
