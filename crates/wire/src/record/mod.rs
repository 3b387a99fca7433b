//! The records in a ring. A record is one [`Word`] or a [`Message`], and its low four bits say which form it has.
//!
//! | Form | Layout, from the low bits up | For | Taken |
//! |---|---|---|---|
//! | Narrow word | `tag:4, family:4, name:8, ticks:48` | The begin and end of a span | 2 tags |
//! | Wide word | `tag:4, id:20, value:40` | Frequent events with a large id | 6 tags |
//! | Extended word | `tag:8, name:8, value:48` | Other events of one word | 9 of 16 tags |
//! | Message | `15:8, kind:8, 0:16, text length:32`, then fields and text | Everything else | 46 of 256 kinds |
//!
//! So there is room for 7 more extended words and over 200 messages. The four-bit tags 9 to 13 are free as well, and each
//! could be a wide word or open 16 more extended ones. Tag 0 stays invalid, so that zeroed memory is no record.

mod message;
mod word;

pub use message::*;
pub use word::*;

#[derive(Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "a record is matched where it is read")]
pub enum Record<'a> {
    Word(Tag, Word),
    Message(Message, &'a [u8]),
    /// Bytes that no agent wrote. Nothing after them is read.
    Garbage,
}

/// The records in bytes drained from a ring.
pub struct Records<'a>(pub &'a [u8]);

impl<'a> Records<'a> {
    fn message(&mut self, header: u64) -> Option<Record<'a>> {
        if header & 15 != MESSAGE_TAG {
            return None;
        }
        let (message, rest) = read_message((header >> 8) as u8, self.0)?;
        let length = (header >> 32) as usize;
        let (padded, rest) = rest.split_at_checked(length.next_multiple_of(8))?;
        self.0 = rest;
        Some(Record::Message(message, padded.get(..length)?))
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        let (word, rest) = self.0.split_first_chunk::<8>()?;
        self.0 = rest;
        let word = u64::from_le_bytes(*word);
        match Tag::of(word) {
            Some(tag) => Some(Record::Word(tag, Word(word))),
            None => self.message(word).or_else(|| {
                self.0 = &[];
                Some(Record::Garbage)
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Ticks;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn messages_and_words_read_back(text: Vec<u8>, end: u64, grid: [u32; 3], name: u8) {
            let kernel = GpuKernel { work: GpuWork { end, ..Default::default() }, grid, ..Default::default() };
            let word = Word::new(Tag::Begin, family::NVTX, name, Ticks::from_raw(end));
            let mut bytes = Vec::new();
            write_message(&kernel, &text, |word| bytes.extend(word.to_le_bytes()));
            prop_assert_eq!(bytes.len() as u64, 8 * message_words::<GpuKernel>(text.len()));
            bytes.extend(word.0.to_le_bytes());
            let expected = [Record::Message(Message::GpuKernel(kernel), &text), Record::Word(Tag::Begin, word)];
            prop_assert_eq!(Records(&bytes).collect::<Vec<_>>(), expected);
            prop_assert_eq!((word.family(), word.name()), (family::NVTX, name));
        }

        #[test]
        fn every_tag_reads_back_as_itself_and_no_other(family in 0..family::COUNT, name: u8, value in 0..1u64 << 48) {
            for &tag in Tag::ALL {
                let word = Word::new(tag, family, name, Ticks::from_raw(value));
                let bytes = word.0.to_le_bytes();
                prop_assert_eq!(Records(&bytes).next(), Some(Record::Word(tag, word)));
                prop_assert_eq!(Tag::ALL.iter().filter(|&&other| word.is(other)).count(), 1);
                prop_assert_eq!((word.name(), word.value()), (name, value));
            }
        }

        #[test]
        fn ticks_survive_the_wrap(ticks: u64, skew in -(1i64 << 46)..1 << 46) {
            let [ticks, near] = [ticks, ticks.wrapping_add_signed(skew)].map(Ticks::from_raw);
            prop_assert_eq!(Word::new(Tag::End, 0, 0, ticks).ticks(near), ticks);
        }

        #[test]
        fn wide_words_keep_their_id_and_all_but_the_finest_time(id in 0..1u32 << 20, ticks in 0..1u64 << 62, age in 0..1u64 << 42) {
            let word = Word::wide_at(Tag::Enter, id, Ticks::from_raw(ticks));
            prop_assert_eq!((word.id(), word.wide_ticks(Ticks::from_raw(ticks + age)).raw()), (id as usize, ticks | 7));
        }

        #[test]
        fn reading_stops_at_the_first_garbage(bytes in prop::collection::vec(any::<u8>(), 0..400)) {
            let records: Vec<_> = Records(&bytes).collect();
            prop_assert!(records.iter().rev().skip(1).all(|record| *record != Record::Garbage));
        }
    }
}
