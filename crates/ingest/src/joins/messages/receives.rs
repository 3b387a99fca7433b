//! The numbers of the receives on one route. They go by the order of posting, whichever ends first.

use std::collections::VecDeque;

pub struct Receives {
    /// The number of the first in line.
    first: u64,
    /// Rising: the place of each in the order of posting, and whether it has ended.
    line: VecDeque<(u64, bool)>,
}

impl Receives {
    pub fn from(first: u64) -> Self {
        Self { first, line: VecDeque::new() }
    }

    /// The next number, if none is open.
    pub fn next_if_idle(&self) -> Option<u64> {
        self.line.is_empty().then_some(self.first)
    }

    fn place(&self, order: u64) -> usize {
        self.line.partition_point(|&(other, _)| other < order)
    }

    /// A wildcard is posted here only once its route is known. None that came after it may have ended by then.
    pub fn post(&mut self, order: u64) {
        self.line.insert(self.place(order), (order, false));
    }

    /// The number that a receive would get in that place.
    pub fn number_at(&self, order: u64) -> u64 {
        self.first + self.place(order) as u64
    }

    /// Returns its number. It need not have been posted here.
    #[inline]
    pub fn end(&mut self, order: u64) -> u64 {
        if self.line.is_empty() {
            self.first += 1;
            return self.first - 1;
        }
        let place = self.place(order);
        match self.line.get_mut(place).filter(|(other, _)| *other == order) {
            Some((_, has_ended)) => *has_ended = true,
            None => self.line.insert(place, (order, true)),
        }
        let number = self.first + place as u64;
        self.drop_ended();
        number
    }

    pub fn cancel(&mut self, order: u64) {
        if let Ok(place) = self.line.binary_search_by_key(&order, |&(order, _)| order) {
            self.line.remove(place);
            self.drop_ended();
        }
    }

    fn drop_ended(&mut self) {
        while self.line.pop_front_if(|(_, has_ended)| *has_ended).is_some() {
            self.first += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_follow_the_order_of_posting_and_none_is_given_twice() {
        let mut receives = Receives::from(10);
        // 1 and 4 are wildcards, 6 went to another route, and 8 is blocking.
        [2, 3, 5, 7, 4, 1].into_iter().for_each(|order| receives.post(order));
        receives.cancel(3);
        assert_eq!(receives.number_at(6), 14);
        assert_eq!([5, 8, 4, 2, 1, 7].map(|order| receives.end(order)), [13, 15, 12, 11, 10, 14]);
        assert_eq!(receives.next_if_idle(), Some(16));
    }
}
