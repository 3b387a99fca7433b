//! The tables of a catalog that can have millions of rows, in little memory.

use crate::model::Totals;

/// All in one text.
#[derive(Debug, Default)]
pub struct Strings {
    text: String,
    ends: Vec<usize>,
}

impl Strings {
    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|place| &self[place])
    }

    pub(crate) fn push(&mut self, text: impl AsRef<str>) {
        self.text.push_str(text.as_ref());
        self.ends.push(self.text.len());
    }
}

impl std::ops::Index<usize> for Strings {
    type Output = str;

    #[inline]
    fn index(&self, place: usize) -> &str {
        &self.text[place.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[place]]
    }
}

/// Where names are that many, nearly all have one span.
#[derive(Debug)]
pub(crate) enum StoredTotals {
    Single { ends: [u64; 2], total_ns: u64, self_ns: u64 },
    Other(Option<Box<Totals>>),
}

impl StoredTotals {
    pub const NONE: Self = Self::Other(None);

    pub fn new(totals: Totals) -> Self {
        let Totals { first_start, last_end, total_ns, self_ns, .. } = totals;
        let single = Self::Single { ends: [first_start, last_end], total_ns, self_ns };
        if single.get() == totals { single } else { Self::Other(Some(totals.into())) }
    }

    pub fn get(&self) -> Totals {
        match *self {
            Self::Single { ends: [first_start, last_end], total_ns, self_ns } => {
                let (min_ns, max_ns) = (total_ns, total_ns);
                Totals {
                    count: 1,
                    total_ns,
                    self_ns,
                    min_ns,
                    max_ns,
                    first_start,
                    last_end,
                    ..Totals::default()
                }
            }
            Self::Other(ref totals) => totals.as_deref().cloned().unwrap_or_default(),
        }
    }

    pub fn times_mut(&mut self) -> [&mut u64; 2] {
        match self {
            Self::Single { ends, .. } => ends.each_mut(),
            Self::Other(totals) => {
                let Totals { first_start, last_end, .. } = &mut **totals.get_or_insert_default();
                [first_start, last_end]
            }
        }
    }
}
