//! The options of `taut record` that select functions to trace, and their dry run.

use crate::text::{self, Printer, Table};
use regex::Regex;
use std::ffi::OsStr;
use taut_collector::{Error, Selection, Tracing};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Tracing calls")]
#[command(group = clap::ArgGroup::new("native").multiple(true), group = clap::ArgGroup::new("traced").multiple(true))]
pub struct Arguments {
    /// Record every call of the functions whose demangled name has this pattern
    #[arg(long, value_name = "REGEX", groups = ["native", "traced"])]
    functions: Vec<Regex>,
    /// Record every call of the Python functions whose qualified name has this pattern
    #[arg(long, value_name = "REGEX", group = "traced")]
    python_functions: Vec<Regex>,
    /// Leave these functions out
    #[arg(long, value_name = "REGEX", requires = "traced")]
    exclude_functions: Vec<Regex>,
    /// Only functions in the binaries or Python files whose path has this pattern
    #[arg(long, value_name = "REGEX", requires = "traced")]
    modules: Vec<Regex>,
    /// Leave these binaries and Python files out
    #[arg(long, value_name = "REGEX", requires = "traced")]
    exclude_modules: Vec<Regex>,
    /// Leave out functions with less code than this
    #[arg(long, value_name = "BYTES", requires = "native")]
    min_size: Option<u64>,
    /// Trace these functions however small they are
    #[arg(long, value_name = "REGEX", requires = "min_size")]
    min_size_except: Vec<Regex>,
    /// Only count the calls of a function once it is seen to be small and frequent
    #[arg(long, requires = "functions")]
    throttle: bool,
    /// Count the calls of each selected function, or of all of the program's own, and time none
    #[arg(long, groups = ["native", "traced"], conflicts_with = "throttle")]
    coverage: bool,
    /// Keep only the totals of regions and calls, by call path, so that a run of any length stays small
    #[arg(long)]
    summary_only: bool,
    /// List the functions that would be traced and those that cannot be, and run nothing
    #[arg(long, requires = "native")]
    pub dry_run: bool,
}

impl From<Arguments> for Tracing {
    fn from(arguments: Arguments) -> Self {
        let selection = Selection {
            functions: arguments.functions,
            python_functions: arguments.python_functions,
            excluded_functions: arguments.exclude_functions,
            modules: arguments.modules,
            excluded_modules: arguments.exclude_modules,
            least_bytes: arguments.min_size.unwrap_or(0),
            of_any_size: arguments.min_size_except,
            is_coverage: arguments.coverage,
        };
        Self { selection, throttles: arguments.throttle, is_summary_only: arguments.summary_only }
    }
}

pub fn dry_run(program: &OsStr, selection: &Selection) -> Result<String, Error> {
    let (findings, mut out) = (taut_collector::dry_run(program, selection)?, Printer::plain());
    let mut refused = Table::new(["Bytes", "<Not traced", "<Binary", "<Because"]);
    let mut traced = Table::new(["Bytes", "<Traced", "<Binary", "<By"]);
    for (binary, finding) in &findings {
        let (table, how) = match finding.verdict {
            Ok(method) => (&mut traced, method.name().into()),
            Err(why) => (&mut refused, why.to_string()),
        };
        let bytes = finding.address.map_or("-".into(), |_| finding.bytes.to_string());
        table.row([
            bytes,
            finding.name.clone(),
            binary.file_name().unwrap_or_default().display().to_string(),
            how,
        ]);
    }
    out.table(traced);
    out.table(refused);
    out.gap();
    let count = findings.iter().filter(|(_, finding)| finding.verdict.is_ok()).count();
    let selected = text::counted(findings.len(), "selected function", "selected functions");
    out.line(&format!("{count} of {selected} would be traced. To see a library that is loaded later, name it as the program."));
    Ok(out.finish())
}
