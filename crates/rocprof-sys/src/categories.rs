//! rocprof-sys's categories of events, and which of Taut's categories each stands for.

use crate::settings::Settings;
use taut_formats::export::OTHER_KINDS;
use taut_recording::Category;

/// rocprof-sys's names for one of Taut's categories. A category that rocprof-sys lacks keeps Taut's name.
fn names_of(category: Category) -> Vec<&'static str> {
    let names = match category {
        Category::Region => "user rocm_marker_api rocm_roctx python",
        Category::Progress => "causal",
        Category::Function => "host",
        Category::Mpi => "mpi comm_data",
        Category::OpenMp => "ompt rocm_ompt_api",
        Category::Thread => "pthread",
        Category::Nccl => "rccl rocm_rccl_api",
        Category::GpuApi | Category::GpuDependency => "rocm_hip_api rocm_hip rocm_hsa_api rocm_hsa",
        Category::GpuKernel => "rocm_kernel_dispatch device_hip",
        Category::GpuCopy => "rocm_memory_copy",
        Category::GpuMemory => "rocm_memory_allocate rocm_scratch_memory",
        Category::Migration | Category::PageFault | Category::Paging => "rocm_page_migration",
        _ => category.name(),
    };
    names.split(' ').collect()
}

/// The name that the Perfetto trace gives a category.
pub fn trace_name(category: Category) -> &'static str {
    names_of(category)[0]
}

pub fn category_names() -> impl Iterator<Item = &'static str> {
    let others = OTHER_NAMES.into_iter().flat_map(|(_, names)| names.split(' '));
    Category::ALL.into_iter().flat_map(names_of).chain(others)
}

/// rocprof-sys's names for the events that are not spans or marks.
const OTHER_NAMES: [(&str, &str); 2] =
    [("sample", "sampling timer_sampling overflow_sampling"), ("counter", "process_sampling")];

/// The categories and other kinds of event that the outputs are to hold. Empty for all of them.
pub fn chosen_kinds(settings: &Settings) -> Vec<&'static str> {
    let [enabled, disabled] = ["ENABLE_CATEGORIES", "DISABLE_CATEGORIES"].map(|name| {
        let list = Vec::from_iter(settings.list(name).iter().map(|item| item.to_lowercase()));
        list.iter()
            .filter(|item| !category_names().any(|own| own == *item))
            .for_each(|item| settings.refuse(name, Some(item)));
        list
    });
    let is_chosen = |names: &[&str]| {
        let has = |list: &[String]| list.iter().any(|item| names.contains(&&**item));
        (enabled.is_empty() || has(&enabled)) && !has(&disabled)
    };
    let spans =
        Category::ALL.into_iter().filter(|&category| is_chosen(&names_of(category))).map(Category::name);
    let others = OTHER_KINDS.into_iter().filter(|kind| {
        OTHER_NAMES.iter().all(|(own, names)| own != kind || is_chosen(&Vec::from_iter(names.split(' '))))
    });
    if enabled.is_empty() && disabled.is_empty() { Vec::new() } else { spans.chain(others).collect() }
}
