//! Fitting a name into a column, by dropping its least telling parts first.

use taut_formats::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Templates nested deeper than this never fit a line.
const DEEPEST_KEPT: usize = 3;

pub fn fit(name: &str, width: usize) -> String {
    let name = printable(name);
    if name.width() <= width {
        return name.into();
    }
    let name = name.strip_prefix("void ").unwrap_or(&name).replace("(anonymous namespace)::", "");
    let without_arguments = collapse(&name, ['(', ')'], 0);
    let simpler = (0..=DEEPEST_KEPT).rev().map(|depth| collapse(&without_arguments, ['<', '>'], depth));
    let mut shortest = name;
    for candidate in [without_arguments.clone()].into_iter().chain(simpler) {
        if shortest.width() <= width {
            break;
        }
        // All of a Rust method's type lies between its outermost angle brackets.
        if !candidate.starts_with("<…>") {
            shortest = candidate;
        }
    }
    cut_middle(&shortest, width)
}

/// Puts an ellipsis for what lies more than `kept` brackets deep.
fn collapse(name: &str, [open, close]: [char; 2], kept: usize) -> String {
    let (mut short, mut depth, mut previous) = (String::new(), 0usize, ' ');
    for character in name.chars() {
        if character == close && previous != '-' {
            depth = depth.saturating_sub(1);
        }
        if depth <= kept {
            short.push(character);
        } else if !short.ends_with('…') {
            short.push('…');
        }
        depth += usize::from(character == open);
        previous = character;
    }
    // A lone bracket, as in `operator<`, opens nothing.
    if depth == 0 { short } else { name.into() }
}

pub fn cut_middle(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let within = |mut room: usize| {
        move |character: &char| {
            room.checked_sub(character.width().unwrap_or(0)).map(|left| room = left).is_some()
        }
    };
    let tail: Vec<_> = text.chars().rev().take_while(within(width / 2)).collect();
    let head = text.chars().take_while(within((width - width / 2).saturating_sub(1)));
    head.chain(['…']).chain(tail.into_iter().rev()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_go_first_then_the_deepest_templates_then_the_middle() {
        let kernel = "void at::kernel<4, at::Add<float, Pair<int, int> > >(int, at::Add<float>)";
        assert_eq!(fit(kernel, 80), kernel);
        assert_eq!(fit(kernel, 55), "at::kernel<4, at::Add<float, Pair<int, int> > >(…)");
        assert_eq!(fit(kernel, 35), "at::kernel<4, at::Add<…> >(…)");
        assert_eq!(fit(kernel, 11), "at::k……>(…)");
        assert_eq!(fit("<alloc::Vec<T, A> as core::Drop>::drop", 36), "<alloc::Vec<…> as core::Drop>::drop");
        assert_eq!(fit("a\x1b[2J\n", 20), r"a\u{1b}[2J\n");
    }
}
