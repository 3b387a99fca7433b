//! AMD's sensors, from made-up files. `.ci/run` reads those of real cards, and `tests/gpu` asks NVML.

use crate::harness::{TestDir, assert_near};

#[test]
fn the_table_of_sensors_is_read_and_text_files_stand_in_for_what_it_lacks() {
    let dir = TestDir::with(&[]);
    dir.run(
        "mkdir -p drm/card{0,1,2}/device/hwmon/hwmon3 drm/card0-DP-1 && cd drm
         echo 0x8086 > card1/device/vendor; echo 99 > card1/device/gpu_busy_percent
         for card in card0 card2; do (cd $card/device; echo 0x1002 > vendor; echo 7 > gpu_busy_percent; echo 5 > mem_busy_percent
             echo 4096 > mem_info_vram_used; cd hwmon/*; echo 45500 > temp1_input; echo 20000000 > power1_input) done",
    );
    let mut table = [0xff; 120];
    for (offset, value) in [(0, 120), (2, 0x0301), (6, 61), (16, 80), (22, 250), (54, 2100)] {
        table[offset..offset + 2].copy_from_slice(&u16::to_le_bytes(value));
    }
    std::fs::write(dir.path("drm/card0/device/gpu_metrics"), table).unwrap();
    let mut job = dir.start("taut record -o r.rec --set gpu-metrics.drm-folder=drm -- cat");
    dir.report_when(|report| report.list("energy").len() == 2);
    drop(job.child.stdin.take());
    assert!(job.wait().success());
    let report = dir.report("");
    let of = |gpu| {
        ["busy", "memory busy", "memory used", "power", "temperature", "core clock"]
            .map(|name| report.of("metrics", &format!("GPU {gpu} {name}"), "max"))
    };
    assert_eq!(
        [of(0), of(1)],
        [[80.0, 5.0, 4096.0, 250.0, 61.0, 2100.0], [7.0, 5.0, 4096.0, 20.0, 45.5, 0.0]]
    );
    assert_eq!(report.list("energy").len(), 2);
    assert_near(report.number("/energy/0/joules"), 250.0 * report.number("/energy/0/seconds"), 1e-6);
    assert!(report.list("metrics").iter().all(|metric| metric["name"] != "GPU 1 core clock"));
}
