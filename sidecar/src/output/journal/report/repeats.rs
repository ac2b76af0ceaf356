//! Finds the repeats in a series: of one step, or of a short cycle.

/// The most steps in a cycle, as for a loop.
const MAX_CYCLE: usize = 4;
/// A cycle of several steps is folded from this many rounds on, since folding hides their order.
const MIN_ROUNDS: usize = 3;

/// The places of the equal `steps` of each run or cycle, and of each other step alone, in order of first appearance.
pub fn group<T: PartialEq>(steps: &[T]) -> Vec<Vec<usize>> {
    let (mut groups, mut start) = (Vec::new(), 0);
    while start < steps.len() {
        let rest = &steps[start..];
        let length = |period: usize| {
            let repeated = rest.iter().zip(rest.iter().skip(period));
            period + repeated.take_while(|(one, other)| one == other).count()
        };
        let cycles = (2..=MAX_CYCLE).map(|period| (length(period), period));
        let cycles = cycles.filter(|&(length, period)| length >= MIN_ROUNDS * period);
        let longer =
            |best: (usize, usize), next: (usize, usize)| if next.0 > best.0 { next } else { best };
        let (length, period) = cycles.fold((length(1), 1), longer);
        let end = start + length;
        groups.extend((start..start + period).map(|first| (first..end).step_by(period).collect()));
        start = end;
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_and_cycles_are_folded_and_every_step_is_in_one_group() {
        for (steps, folded) in [
            ("", ""),
            ("abab", "a b a b"),
            ("xaaaaaaaaaaaay", "x aaaaaaaaaaaa y"),
            ("xabcabcabcaby", "x aaaa bbbb ccc y"),
            ("aabaabaab", "aaa aaa bbb"),
        ] {
            let steps = steps.as_bytes();
            let word = |group: Vec<usize>| group.iter().map(|&at| char::from(steps[at])).collect();
            let words: Vec<String> = group(steps).into_iter().map(word).collect();
            assert_eq!(words.join(" "), folded);
        }
    }
}
