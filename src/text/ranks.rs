//! A job's ranks: how they compare, and the messages between them.

use super::units::{bytes, count, counted, percent, time};
use super::{Printer, Table};
use taut_analysis::remarks::{SlowRank, Straggler, slow_rank, straggler};
use taut_analysis::summary::{Job, Matrix, Spread, Summary};

/// With more ranks, each row and column of the matrix stands for several.
const MATRIX_SIDE: u32 = 12;

fn spread_table(title: &str) -> Table {
    Table::new(["Min", "Mean", "Max", "At rank", "Imbalance", title])
}

fn spread_row(name: &str, spread: &Spread) -> Vec<String> {
    let times = [spread.min_seconds, spread.mean_seconds, spread.max_seconds].map(time);
    times
        .into_iter()
        .chain([spread.max_rank.to_string(), percent(spread.imbalance, 1.0), name.into()])
        .collect()
}

/// The few lines that the default report has.
pub fn job_overview(out: &mut Printer, job: &Job, with_remarks: bool) {
    let rows: &[(&str, &str)] = match job.uses_mpi() {
        true if !job.missing_ranks.is_empty() => &[
            ("computing", "outside MPI"),
            ("waiting", "in MPI, waiting where all partners are recorded"),
            ("transfer", "in MPI, transferring where all partners are recorded"),
            ("other", "in MPI, with ranks that are not recorded, and the rest"),
        ],
        true => &[
            ("computing", "outside MPI"),
            ("waiting", "in MPI, waiting for a late partner"),
            ("transfer", "in MPI, transferring"),
            ("other", "in MPI, starting, polling and the rest"),
        ],
        false => &[("wall", "wall"), ("cpu", "CPU")],
    };
    let mut table = spread_table(&format!("<Over {}", counted(job.ranks.len(), "rank", "ranks")));
    rows.iter()
        .filter_map(|(key, name)| Some(spread_row(&name.replace("MPI", job.library), job.spreads.get(key)?)))
        .for_each(|row| table.row(row));
    out.table(table);
    if job.ranks.iter().any(|rank| rank.computing_seconds + rank.mpi_seconds > 1.001 * rank.wall_seconds) {
        out.line(&format!(
            "Several threads of a rank were in {0} at once. The times in {0} are their sums.",
            job.library
        ));
    }
    remarks(job).filter(|_| with_remarks).for_each(|remark| out.line(&remark));
}

/// On an uneven job.
pub fn remarks(job: &Job) -> impl Iterator<Item = String> {
    let slow = slow_rank(job).map(|SlowRank { rank, excess_seconds, wall_seconds }| {
        let (excess, share) = (time(excess_seconds), percent(excess_seconds, wall_seconds));
        format!("Rank {rank} computes {excess} longer than the mean, which is {share} of the run.")
    });
    let late = straggler(job).map(|Straggler { rank, caused_seconds, all_waiting_seconds }| {
        format!("{} of all waiting is for rank {rank}.", percent(caused_seconds, all_waiting_seconds))
    });
    slow.into_iter().chain(late)
}

pub fn clock_errors(out: &mut Printer, summary: &Summary) {
    let worst = summary.clocks.iter().filter_map(|clock| clock.error_seconds).skip(1).reduce(f64::max);
    let unbounded = summary.clocks.iter().filter(|clock| clock.error_seconds.is_none()).count();
    if let Some(worst) = worst {
        let hosts = counted(summary.clocks.len() - unbounded, "host", "hosts");
        out.line(&format!("The clocks of {hosts} are aligned by their messages, to within {}.", time(worst)));
    }
    if unbounded > 0 {
        out.line(&format!(
            "warning: no bound is known for the clock of {}, since no MPI messages go both ways; times across hosts may be off",
            counted(unbounded, "host", "hosts")
        ));
    }
}

pub fn ranks(out: &mut Printer, summary: &Summary, rows: Option<usize>) {
    let Some(job) = &summary.job else {
        out.gap();
        return out.line("The recording has no ranks. Start the job with `mpirun`, `srun` or `torchrun`.");
    };
    job_overview(out, job, true);
    each_rank(out, job, rows.unwrap_or(16));
    let functions =
        summary.functions.iter().filter_map(|row| Some((&row.function.name, row.ranks.as_ref()?)));
    let spans = summary.spans.iter().filter_map(|row| Some((&row.name, row.ranks.as_deref()?)));
    for (title, spreads) in
        [("<Function, by self CPU", Vec::from_iter(functions)), ("<Span", Vec::from_iter(spans))]
    {
        out.top(spread_table(title), spreads, rows.unwrap_or(8), |(name, spread)| spread_row(name, spread));
    }
    matrix(out, job);
    let table = Table::new(["Offset", "Drift", "Error", "<Host's clock"]);
    out.top(table, Vec::from_iter(&summary.clocks), rows.unwrap_or(8), |clock| {
        let sign = if clock.offset_seconds < 0.0 { "-" } else { "" };
        vec![
            format!("{sign}{}", time(clock.offset_seconds.abs())),
            format!("{:.1} ppm", clock.drift_ppm),
            clock.error_seconds.map_or("unknown".into(), time),
            clock.host.clone(),
        ]
    });
}

/// If not all ranks fit, shows the ranks that the others waited for most.
fn each_rank(out: &mut Printer, job: &Job, rows: usize) {
    let mut ranks = Vec::from_iter(&job.ranks);
    if ranks.len() > rows {
        let weight = |rank: &taut_analysis::summary::RankRow| {
            (rank.caused_waiting_seconds, rank.last_arrivals, rank.cpu_seconds)
        };
        ranks.sort_by(|a, b| weight(b).partial_cmp(&weight(a)).unwrap_or(std::cmp::Ordering::Equal));
    }
    let [outside, other] = ["Outside", "Other"].map(|word| format!("{word} {}", job.library));
    let of_mpi = [&outside, "Waiting", "Transfer", &other, "Waited for"];
    let shown = if job.uses_mpi() { of_mpi.len() } else { 0 };
    let headings = ["Rank", "Wall", "CPU"]
        .into_iter()
        .chain(of_mpi.into_iter().take(shown))
        .chain(["Came last", "<Host"]);
    out.top(Table::new(headings), ranks, rows, |rank| {
        let mpi = [
            rank.computing_seconds,
            rank.waiting_seconds,
            rank.transfer_seconds,
            rank.other_seconds,
            rank.caused_waiting_seconds,
        ];
        let times =
            [rank.wall_seconds, rank.cpu_seconds].into_iter().chain(mpi.into_iter().take(shown)).map(time);
        [rank.rank.to_string()]
            .into_iter()
            .chain(times)
            .chain([count(rank.last_arrivals), rank.host.clone()])
            .collect()
    });
}

fn matrix(out: &mut Printer, job: &Job) {
    let Some(Matrix { ranks: size, ranks_per_cell: each, side, cells: sums }) =
        job.matrix(MATRIX_SIDE.min(out.width as u32 / 10))
    else {
        return;
    };
    let mut cells = vec![vec![None; side as usize]; side as usize];
    sums.into_iter().for_each(|(from, to, _, bytes)| cells[from as usize][to as usize] = Some(bytes));
    let name = |first: u32| match first.saturating_add(each - 1).min(size - 1) {
        last if last == first => first.to_string(),
        last => format!("{first}-{last}"),
    };
    let names: Vec<_> = (0..side).map(|place| name(place * each)).collect();
    let mut table = Table::new(["From \\ to"].into_iter().chain(names.iter().map(String::as_str)));
    for (name, row) in names.iter().zip(cells) {
        let cells = row.into_iter().map(|cell| cell.map_or("-".into(), |size| bytes(size as f64)));
        table.row(Vec::from_iter([name.clone()].into_iter().chain(cells)));
    }
    out.table(table);
    let (messages, size) =
        job.messages.iter().fold((0, 0.0), |sums, row| (sums.0 + row.messages, sums.1 + row.bytes as f64));
    out.line(&format!(
        "{} of {} in all. Collectives are not in the matrix.",
        counted(messages as usize, "message", "messages"),
        bytes(size)
    ));
}
