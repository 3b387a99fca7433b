//! Fitting an export into a size, by leaving out what shows least and trying again.

use crate::cut::{Request, duration};
use crate::{Error, Format, Shape};
use taut_recording::Event;

/// Lengths are told apart to within an eighth.
const FINE_BITS: u32 = 3;
const FIRST_BRANCH_NS: u64 = 100_000;

/// How many events there are.
struct Census {
    by_length: Vec<u64>,
    instants: u64,
}

fn class_of(ns: u64) -> usize {
    let shift = ns.checked_ilog2().unwrap_or(0).saturating_sub(FINE_BITS);
    ((shift << FINE_BITS) as u64 + (ns >> shift)) as usize
}

fn least_in(class: usize) -> u64 {
    let shift = (class >> FINE_BITS).saturating_sub(1);
    ((class - (shift << FINE_BITS)) as u64).saturating_mul(1 << shift)
}

impl Census {
    fn of(request: &Request) -> Result<Self, Error> {
        let mut census = Self { by_length: vec![0; class_of(u64::MAX) + 1], instants: 0 };
        for (_, part) in request.parts() {
            request.read(part, |event| match event {
                Event::Span(span) => census.by_length[class_of(span.end - span.start)] += 1,
                Event::State(state) => census.by_length[class_of(state.end.saturating_sub(state.start))] += 1,
                _ => census.instants += 1,
            })?;
            request.read_transfers(part, |_| census.instants += 1)?;
        }
        Ok(census)
    }

    /// Keeps about `count` events at most, and returns how many.
    fn narrow(&self, count: u64, request: &mut Request) -> u64 {
        let timed: u64 = self.by_length.iter().sum();
        let every = self.instants.div_ceil((count / 3).max(count.saturating_sub(timed)).max(1)).max(1);
        let (mut kept, mut first) = (0, self.by_length.len());
        while first > 0 && kept + self.by_length[first - 1] + self.instants / every <= count {
            (first, kept) = (first - 1, kept + self.by_length[first - 1]);
        }
        let min_ns =
            self.by_length[..first].iter().rposition(|&count| count > 0).map_or(0, |last| least_in(last + 1));
        (request.cut.min_ns, request.cut.skipped) = (request.cut.min_ns.max(min_ns), every - 1);
        let gone = [
            (kept < timed).then(|| format!("{} of {timed} spans and thread states", timed - kept)),
            (every > 1)
                .then(|| format!("all but one in {every} of the samples, marks, readings and messages")),
        ];
        let gone: Vec<_> = gone.into_iter().flatten().collect();
        request.left_out =
            (!gone.is_empty()).then(|| format!("to fit the size, {} are left out", gone.join(", and ")));
        kept + self.instants / every
    }
}

/// `write` returns the size of what it wrote. The result is the request that fitted, which was the last.
pub fn fit<'a>(
    whole: &Request<'a>,
    format: &Format,
    max_bytes: u64,
    mut write: impl FnMut(&Request) -> Result<u64, Error>,
) -> Result<Request<'a>, Error> {
    let mut request = whole.clone();
    let Shape::Events { least_bytes } = format.shape else {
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
    let (census, mut count, mut least) = (Census::of(whole)?, max_bytes / least_bytes, u64::MAX);
    loop {
        request = whole.clone();
        let kept = census.narrow(count, &mut request);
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
    fn each_class_starts_where_the_one_before_ends() {
        for class in 1..=class_of(u64::MAX) {
            assert_eq!((class_of(least_in(class)), class_of(least_in(class) - 1)), (class, class - 1));
        }
    }
}
