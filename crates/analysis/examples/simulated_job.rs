//! Writes the recording of a job that never ran, for the benchmark: `simulated_job FOLDER RANKS EVENTS`.

#[path = "../tests/simulation/mod.rs"]
mod simulation;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [folder, ranks, events] = &arguments[..] else { panic!("give a folder, ranks, and events for each") };
    let steps = events.parse::<u64>().expect("a number") / simulation::EVENTS_PER_STEP;
    let job = simulation::Job { ranks: ranks.parse().expect("a number"), ranks_per_host: 128, steps };
    job.write(folder.as_ref());
    println!("{}", job.waiting_ns() as f64 / 1e9);
}
