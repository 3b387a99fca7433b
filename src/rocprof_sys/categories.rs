//! That tool's categories of events, and which of Taut's each stands for.

use super::settings::Settings;
use taut_formats::OTHER_KINDS;
use taut_recording::Category;

/// The first is what the trace says.
pub fn names_of(category: Category) -> &'static [&'static str] {
    match category {
        Category::Region => &["user", "rocm_marker_api", "rocm_roctx", "python"],
        Category::Progress => &["causal"],
        Category::Function => &["host"],
        Category::Python => &["python"],
        Category::Mpi => &["mpi", "comm_data"],
        Category::OpenMp => &["ompt", "rocm_ompt_api"],
        Category::Thread => &["pthread"],
        Category::Kokkos => &["kokkos"],
        Category::Nccl => &["rccl", "rocm_rccl_api"],
        Category::Io => &["io"],
        Category::Numa => &["numa"],
        Category::GpuApi | Category::GpuDependency => {
            &["rocm_hip_api", "rocm_hip", "rocm_hsa_api", "rocm_hsa"]
        }
        Category::GpuKernel => &["rocm_kernel_dispatch", "device_hip"],
        Category::GpuCopy => &["rocm_memory_copy"],
        Category::GpuMemory => &["rocm_memory_allocate", "rocm_scratch_memory"],
        Category::Migration | Category::PageFault | Category::Paging => &["rocm_page_migration"],
    }
}

pub fn category_names() -> impl Iterator<Item = &'static str> {
    Category::ALL
        .into_iter()
        .flat_map(names_of)
        .copied()
        .chain(OTHER_NAMES.into_iter().flat_map(|(_, names)| names.split(' ')))
}

const OTHER_NAMES: [(&str, &str); 2] =
    [("sample", "sampling timer_sampling overflow_sampling"), ("counter", "process_sampling")];

/// Taut's kinds of event that the outputs hold.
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
        Category::ALL.into_iter().filter(|&category| is_chosen(names_of(category))).map(Category::name);
    let others = OTHER_KINDS.into_iter().filter(|kind| {
        OTHER_NAMES.iter().all(|(own, names)| own != kind || is_chosen(&Vec::from_iter(names.split(' '))))
    });
    if enabled.is_empty() && disabled.is_empty() { Vec::new() } else { spans.chain(others).collect() }
}
