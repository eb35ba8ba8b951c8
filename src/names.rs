//! The names that a directory shows: their order, the few that must change, and `--pad-numbers`.

use std::borrow::Cow;

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

pub const LONGEST: usize = 255;

#[derive(Clone, Copy, PartialEq)]
enum Token {
    Text,
    Whole,
    /// The point after a whole number, and its digits.
    Fraction,
}

fn tokens(mut name: &[u8]) -> impl Iterator<Item = (Token, &[u8])> {
    let mut previous = Token::Text;
    std::iter::from_fn(move || {
        let (token, skipped) = match name {
            [] => return None,
            [b'0'..=b'9', ..] => (Token::Whole, 0),
            [b'.', b'0'..=b'9', ..] if previous == Token::Whole => (Token::Fraction, 1),
            _ => (Token::Text, 0),
        };
        let len = name[skipped..].iter().take_while(|byte| byte.is_ascii_digit() != (token == Token::Text)).count();
        previous = token;
        Some((token, name.split_off(..skipped + len)?))
    })
}

fn without_leading_zeros(digits: &[u8]) -> &[u8] {
    &digits[digits[..digits.len() - 1].iter().take_while(|&&digit| digit == b'0').count()..]
}

/// Sorts so that `2` comes before `10`, and `0.25` before `0.5`.
pub fn sort_naturally<T>(items: &mut [T], name: impl Fn(&T) -> &[u8]) {
    items.sort_by_cached_key(|item| {
        let mut key = Vec::with_capacity(2 * name(item).len() + 12);
        for (token, text) in tokens(name(item)) {
            if token == Token::Whole {
                let digits = without_leading_zeros(text);
                key.push(b'0');
                key.extend((digits.len() as u32).to_be_bytes().iter().chain(digits));
            } else if token == Token::Fraction {
                // After any text, so that `1_a` comes before `1.5_a`; and ended, so that `.5_a` comes before `.55_a`.
                key.extend([u8::MAX].iter().chain(text).chain(&[0]));
            } else {
                key.extend(text);
            }
        }
        key.push(0);
        key.extend(name(item));
        key
    });
}

/// What Linux allows of a stored name, leaving `room` bytes for more.
pub fn legal(name: &[u8], room: usize) -> Cow<'_, [u8]> {
    let mut shown: Cow<[u8]> = match name {
        b"" => b"%00".into(),
        b"." => b"%2E".into(),
        b".." => b"%2E%2E".into(),
        _ if name.contains(&b'/') => name.split(|&byte| byte == b'/').collect::<Vec<_>>().join(&b"%2F"[..]).into(),
        _ => name.into(),
    };
    if shown.len() + room > LONGEST {
        // Short enough to take a suffix and a selection, and cut between characters.
        let end = (221..225).rfind(|&end| shown[end] & 0xc0 != 0x80).unwrap_or(224);
        shown = [&shown[..end], format!("~{:08x}", xxh3_64(name) as u32).as_bytes()].concat().into();
    }
    shown
}

/// Rewrites the whole numbers in a name, which are counted from zero.
fn map_numbers(name: &[u8], write: impl Fn(usize, &[u8], &mut Vec<u8>)) -> Vec<u8> {
    let (mut out, mut count) = (Vec::new(), 0);
    for (token, text) in tokens(name) {
        if token == Token::Whole {
            write(count, without_leading_zeros(text), &mut out);
            count += 1;
        } else {
            out.extend(text);
        }
    }
    out
}

fn unpadded(name: &[u8]) -> Vec<u8> {
    map_numbers(name, |_, digits, out| out.extend(digits))
}

/// What siblings that differ only in their numbers have in common.
fn family(name: &[u8]) -> Vec<&[u8]> {
    tokens(name)
        .filter(|(token, _)| *token != Token::Fraction)
        .map(|(token, text)| if token == Token::Text { text } else { b"" })
        .collect()
}

#[derive(Default)]
pub struct Names {
    stored: Vec<Box<[u8]>>,
    /// Positions in `stored`, in the order of their bytes.
    sorted: Vec<u32>,
    changed: Option<Box<Changed>>,
}

#[derive(Default)]
struct Changed {
    shown: FxHashMap<u32, Box<[u8]>>,
    escaped: FxHashMap<Box<[u8]>, u32>,
    /// By the name without its padding.
    padded: FxHashMap<Box<[u8]>, u32>,
}

impl Names {
    pub fn new(stored: Vec<Box<[u8]>>, pad_numbers: bool) -> Self {
        let mut sorted: Vec<u32> = (0..stored.len() as u32).collect();
        sorted.sort_by_key(|&position| &stored[position as usize]);
        let mut names = Self { stored, sorted, changed: None };
        let mut changed = Changed::default();
        names.escape(&mut changed);
        if pad_numbers {
            names.pad(&mut changed);
        }
        names.changed = (!changed.shown.is_empty() || !changed.padded.is_empty()).then(|| Box::new(changed));
        names
    }

    fn escape(&self, changed: &mut Changed) {
        for (rank, &position) in self.sorted.iter().enumerate() {
            let name = self.stored(position as usize);
            let is_repeat = rank > 0 && self.stored(self.sorted[rank - 1] as usize) == name;
            let mut shown = legal(name, 0);
            if shown == name && !is_repeat {
                continue;
            }
            for number in 1.. {
                if self.find_stored(&shown).is_none() && !changed.escaped.contains_key(&*shown) {
                    break;
                }
                let tail = format!("~{number}");
                shown = [&legal(name, tail.len()), tail.as_bytes()].concat().into();
            }
            changed.escaped.insert((*shown).into(), position);
            changed.shown.insert(position, shown.into());
        }
    }

    fn pad(&self, changed: &mut Changed) {
        let mut widths = FxHashMap::<_, Vec<usize>>::default();
        let mut owners = FxHashMap::<Box<[u8]>, Option<u32>>::default();
        let has_number = |name: &[u8]| name.iter().any(u8::is_ascii_digit);
        for (position, name) in (0..).zip(&self.stored).filter(|(_, name)| has_number(name)) {
            let own =
                Vec::from_iter(tokens(name).filter_map(|(token, text)| (token == Token::Whole).then_some(text.len())));
            let widest = widths.entry(family(name)).or_default();
            widest.resize(own.len(), 0);
            widest.iter_mut().zip(own).for_each(|(widest, own)| *widest = own.max(*widest));
            let owner = (!changed.shown.contains_key(&position)).then_some(position);
            owners.entry(unpadded(name).into()).and_modify(|owner| *owner = None).or_insert(owner);
        }
        changed.padded = owners.into_iter().filter_map(|(name, owner)| Some((name, owner?))).collect();
        for &position in changed.padded.values() {
            let name = self.stored(position as usize);
            let widest = &widths[&family(name)];
            let shown = map_numbers(name, |number, digits, out| {
                out.extend(std::iter::repeat_n(&b'0', widest[number] - digits.len()).chain(digits));
            });
            if shown != name && shown.len() <= LONGEST && !changed.escaped.contains_key(&*shown) {
                changed.shown.insert(position, shown.into());
            }
        }
    }

    pub fn len(&self) -> usize {
        self.stored.len()
    }

    pub fn is_empty(&self) -> bool {
        self.stored.is_empty()
    }

    pub fn stored(&self, position: usize) -> &[u8] {
        &self.stored[position]
    }

    pub fn shown(&self, position: usize) -> &[u8] {
        self.changed
            .as_ref()
            .and_then(|changed| changed.shown.get(&(position as u32)))
            .unwrap_or(&self.stored[position])
    }

    /// How many stored names come before this one in the order of their bytes.
    pub fn rank(&self, name: &[u8]) -> usize {
        self.sorted.partition_point(|&position| self.stored(position as usize) < name)
    }

    pub fn position_of_rank(&self, rank: usize) -> Option<usize> {
        self.sorted.get(rank).map(|&position| position as usize)
    }

    pub fn find_stored(&self, name: &[u8]) -> Option<usize> {
        self.position_of_rank(self.rank(name)).filter(|&position| self.stored(position) == name)
    }

    /// Takes the name as stored, as shown, or with any padding.
    pub fn find(&self, name: &[u8]) -> Option<usize> {
        self.find_stored(name).or_else(|| {
            let changed = self.changed.as_ref()?;
            changed
                .escaped
                .get(name)
                .or_else(|| changed.padded.get(&*unpadded(name)))
                .map(|&position| position as usize)
        })
    }

    pub fn memory(&self) -> usize {
        let copies = if self.changed.is_some() { 3 } else { 1 };
        copies * self.stored.iter().map(|name| name.len() + 32).sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(2000))]

        #[test]
        fn every_shown_name_is_legal_and_finds_its_entry(
            stored in prop::collection::vec("(n{250})?([01./a]|%2E|%2F|~1){0,4}", 0..12), pad: bool,
        ) {
            let names = Names::new(stored.iter().map(|name| name.as_bytes().into()).collect(), pad);
            for position in 0..names.len() {
                let shown = names.shown(position);
                prop_assert_eq!(&*legal(shown, 0), shown);
                prop_assert_eq!(names.find(shown), Some(position));
            }
        }
    }
}
