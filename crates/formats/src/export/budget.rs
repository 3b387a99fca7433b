//! Fitting an export into `--max-size`, by leaving out the shortest events or the lightest branches and trying again.

use super::cut::duration;
use super::{Contents, Error, Format, Request};
use taut_recording::Event;

/// Each power of two has eight buckets.
const SUB_BUCKET_BITS: u32 = 3;
const FIRST_BRANCH_NS: u64 = 100_000;

/// The number of spans and states by duration, and the number of events that have no duration.
struct EventHistogram {
    by_length: Vec<u64>,
    instants: u64,
}

fn bucket_of(ns: u64) -> usize {
    let shift = ns.checked_ilog2().unwrap_or(0).saturating_sub(SUB_BUCKET_BITS);
    ((shift << SUB_BUCKET_BITS) as u64 + (ns >> shift)) as usize
}

fn bucket_start(bucket: usize) -> u64 {
    let shift = (bucket >> SUB_BUCKET_BITS).saturating_sub(1);
    ((bucket - (shift << SUB_BUCKET_BITS)) as u64).saturating_mul(1 << shift)
}

impl EventHistogram {
    fn of(request: &Request) -> Result<Self, Error> {
        let mut histogram = Self { by_length: vec![0; bucket_of(u64::MAX) + 1], instants: 0 };
        for (_, part) in request.parts() {
            request.read(part, |event| match event {
                Event::Span(span) => histogram.by_length[bucket_of(span.end - span.start)] += 1,
                Event::State(state) => {
                    histogram.by_length[bucket_of(state.end.saturating_sub(state.start))] += 1
                }
                _ => histogram.instants += 1,
            })?;
            request.read_transfers(part, |_| histogram.instants += 1)?;
        }
        Ok(histogram)
    }

    /// Tightens the request's cut so that about `count` events at most are left, and returns how many are.
    fn tighten_cut(&self, count: u64, request: &mut Request) -> u64 {
        let timed: u64 = self.by_length.iter().sum();
        let every = self.instants.div_ceil((count / 3).max(count.saturating_sub(timed)).max(1)).max(1);
        let (mut kept, mut first) = (0, self.by_length.len());
        while first > 0 && kept + self.by_length[first - 1] + self.instants / every <= count {
            (first, kept) = (first - 1, kept + self.by_length[first - 1]);
        }
        let min_ns = self.by_length[..first]
            .iter()
            .rposition(|&count| count > 0)
            .map_or(0, |last| bucket_start(last + 1));
        (request.cut.min_ns, request.cut.skipped) = (request.cut.min_ns.max(min_ns), every - 1);
        let omissions = [
            (kept < timed).then(|| format!("{} of {timed} spans and thread states", timed - kept)),
            (every > 1)
                .then(|| format!("all but one in {every} of the samples, marks, readings and messages")),
        ];
        let omissions: Vec<_> = omissions.into_iter().flatten().collect();
        request.left_out = (!omissions.is_empty())
            .then(|| format!("to fit the size, {} are left out", omissions.join(", and ")));
        kept + self.instants / every
    }
}

/// Calls `write`, which returns the size of what it wrote, with ever tighter cuts. Returns the last request, which is
/// the one that fitted.
pub fn fit<'a>(
    whole: &Request<'a>,
    format: &Format,
    max_bytes: u64,
    mut write: impl FnMut(&Request) -> Result<u64, Error>,
) -> Result<Request<'a>, Error> {
    let mut request = whole.clone();
    let Contents::Events { least_bytes } = format.contents else {
        loop {
            let bytes = write(&request)?;
            if bytes <= max_bytes {
                return Ok(request);
            }
            if request.cut.min_ns == u64::MAX {
                return Err(Error::TooLarge { bytes });
            }
            let is_hopeless = request.cut.min_ns / 4096 > request.recording.end();
            request.cut.min_ns = if is_hopeless {
                u64::MAX
            } else {
                request.cut.min_ns.saturating_mul(3).max(FIRST_BRANCH_NS)
            };
            request.left_out = Some(format!(
                "to fit the size, branches under {} count as their callers' own time",
                duration(request.cut.min_ns)
            ));
        }
    };
    let (histogram, mut count, mut least) = (EventHistogram::of(whole)?, max_bytes / least_bytes, u64::MAX);
    loop {
        request = whole.clone();
        let kept = histogram.tighten_cut(count, &mut request);
        match write(&request).or_else(|error| {
            if let Error::TooManyForFirefox = error { Ok(2 * max_bytes) } else { Err(error) }
        })? {
            bytes if bytes <= max_bytes => return Ok(request),
            bytes if kept <= 1 => return Err(Error::TooLarge { bytes: bytes.min(least) }),
            bytes => {
                (count, least) =
                    ((kept as f64 * 0.85 * max_bytes as f64 / bytes as f64) as u64, bytes.min(least))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bucket_starts_where_the_one_before_ends() {
        for bucket in 1..=bucket_of(u64::MAX) {
            assert_eq!(
                (bucket_of(bucket_start(bucket)), bucket_of(bucket_start(bucket) - 1)),
                (bucket, bucket - 1)
            );
        }
    }
}
