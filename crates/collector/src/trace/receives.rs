//! The numbers of the receives on one route. They go by the order of posting, whichever ends first.
//!
//! A wildcard joins a route only when it ends. If one that was posted after it has ended there already, the two
//! have swapped numbers. That can misplace a wait, but never puts a receive before its send.

use std::collections::VecDeque;

#[derive(Default)]
pub struct Receives {
    /// The number of the first in line.
    first: u64,
    /// Rising: the place of each in the order of posting, and whether it has ended.
    line: VecDeque<(u64, bool)>,
}

impl Receives {
    pub fn post(&mut self, order: u64) {
        self.line.push_back((order, false));
    }

    pub fn next_number(&self) -> u64 {
        self.first + self.line.len() as u64
    }

    /// Returns its number. It need not have been posted here.
    #[inline]
    pub fn end(&mut self, order: u64) -> u64 {
        if self.line.is_empty() {
            self.first += 1;
            return self.first - 1;
        }
        let place = self.line.binary_search_by_key(&order, |&(order, _)| order).unwrap_or_else(|place| {
            // Numbers that have been given stay.
            let place = self
                .line
                .iter()
                .rposition(|&(_, has_ended)| has_ended)
                .map_or(place, |last| place.max(last + 1));
            let order = place.checked_sub(1).map_or(order, |before| self.line[before].0.max(order));
            self.line.insert(place, (order, true));
            place
        });
        self.line[place].1 = true;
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
        let mut receives = Receives::default();
        [2, 3, 5, 7].into_iter().for_each(|order| receives.post(order));
        // 1 and 4 are wildcards, and 6 went to another route.
        assert_eq!(receives.end(1), 0);
        receives.cancel(3);
        assert_eq!([5, 4, 2, 7, 8].map(|order| receives.end(order)), [2, 3, 1, 4, 5]);
    }
}
