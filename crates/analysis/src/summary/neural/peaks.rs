//! What each GPU can do at most, from its maker's data sheet. The figures are for dense matrices.

/// Operations or bytes a second.
pub struct Peak {
    pub operations: Option<f64>,
    pub bytes: f64,
}

/// A device has the first row whose words are all in its name. The numbers are TB/s of memory, and then TFLOP/s in
/// float64, in float32 (on Tensor Cores where the device has TF32), in 16 bits, and in 8 bits. 0 is not known.
const DEVICES: [(&[&str], f64, [f64; 4]); 14] = [
    (&["H200", "NVL"], 4.8, [60.0, 417.5, 835.5, 1670.5]),
    (&["H200"], 4.8, [67.0, 494.5, 989.5, 1979.0]),
    (&["H100", "NVL"], 3.9, [60.0, 417.5, 835.5, 1670.5]),
    (&["H100", "PCIe"], 2.0, [51.0, 378.0, 756.5, 1513.0]),
    (&["H100"], 3.35, [67.0, 494.5, 989.5, 1979.0]),
    (&["A100", "80GB", "PCIe"], 1.935, [19.5, 156.0, 312.0, 624.0]),
    (&["A100", "80GB"], 2.039, [19.5, 156.0, 312.0, 624.0]),
    (&["A100"], 1.555, [19.5, 156.0, 312.0, 624.0]),
    (&["A10"], 0.6, [0.0, 62.5, 125.0, 250.0]),
    (&["L40S"], 0.864, [0.0, 183.0, 362.0, 733.0]),
    (&["L4"], 0.3, [0.0, 60.0, 121.0, 242.5]),
    (&["T4"], 0.32, [0.0, 8.1, 65.0, 130.0]),
    (&["V100", "SXM2"], 0.9, [7.8, 15.7, 125.0, 0.0]),
    (&["MI300X"], 5.3, [163.4, 653.7, 1307.4, 2614.9]),
];

/// None for a device that is not known, and for a slice of one.
pub fn peak(device: &str, element: &str) -> Option<Peak> {
    let has = |word: &&str| device.split([' ', '-']).any(|own| own == *word);
    let (_, terabytes, teraflops) =
        DEVICES.iter().find(|(words, ..)| words.iter().all(has)).filter(|_| !has(&"MIG"))?;
    let column = match element {
        "float64" => Some(0),
        "float32" => Some(1),
        "float16" | "bfloat16" => Some(2),
        "float8" | "int8" => Some(3),
        _ => None,
    };
    let operations = column.map(|column| teraflops[column] * 1e12).filter(|&peak| peak > 0.0);
    Some(Peak { operations, bytes: terabytes * 1e12 })
}
