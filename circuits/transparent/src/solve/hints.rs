//! The honest values of advice: the twins of `jst.circuit.hints`, under the same names.

use p3_field::{PrimeCharacteristicRing, PrimeField64};
use p3_goldilocks::default_goldilocks_poseidon2_12;
use p3_symmetric::Permutation;

use super::{in_parts, signed};
use crate::field::F;
use crate::system::View;

/// The result of a hint. Its data follows its operands.
pub fn run(hint: &str, shape: &[usize], arguments: &[View]) -> Result<Vec<i64>, String> {
    Ok(match (hint, arguments) {
        ("copy/1", &[x]) => elementwise(shape, [x], |[x]| x),
        ("quotient/1", &[a, b, base]) => {
            elementwise(shape, [a, b, base], |[a, b, base]| minus(floor(a, b), base).max(0))
        }
        ("shortfall/1", &[a, b]) => elementwise(shape, [a, b], |[a, b]| (-floor(a, b)).max(0)),
        ("maximum/1", &[a, b, base]) => {
            elementwise(shape, [a, b, base], |[a, b, base]| minus(a.max(b), base))
        }
        ("digit/1", &[x, weight, most]) => {
            elementwise(shape, [x, weight, most], |[x, weight, most]| {
                floor(x, weight).max(0).min(most)
            })
        }
        ("limbs/1", &[x, shifts, widths]) => by_rows(
            x,
            widths.len(),
            |x| x,
            |x, limb| {
                let bits = |view: View| view.at(limb) as u32;
                let shifted = F::from_i64(x).as_canonical_u64().unbounded_shr(bits(shifts));
                signed(F::from_u64(shifted & !u64::MAX.unbounded_shl(bits(widths))))
            },
        ),
        ("row/1", &[x, keys, rows]) => {
            let (width, keys) = (rows.len() / keys.len(), Keys::new(keys));
            by_rows(x, width, |x| keys.position(x), |row, column| rows.at(row * width + column))
        }
        ("one_hot/1", &[x, keys, labels, choices]) => {
            let keys = Keys::new(keys);
            let label = |x| labels.at(keys.position(x));
            by_rows(x, choices.len(), label, |label, choice| (label == choices.at(choice)).into())
        }
        ("poseidon2/1", &[blocks, start]) => capacities(blocks, start),
        ("tally/1", [queries @ .., table]) => tally(queries, *table),
        _ => return Err(format!("the hint '{hint}' is unknown to this release")),
    })
}

/// Distinct integers, ready to be searched.
pub struct Keys(Vec<(i64, usize)>);

impl Keys {
    /// The elements of `keys`.
    pub fn new(keys: View) -> Self {
        let mut sorted: Vec<_> = keys.all().iter().copied().zip(0..).collect();
        sorted.sort_unstable();
        Self(sorted)
    }

    /// The index of the largest key that does not exceed x, or else of the least.
    pub fn position(&self, x: i64) -> usize {
        self.0[self.0.partition_point(|&(key, _)| key <= x).saturating_sub(1)].1
    }
}

fn floor(a: i64, b: i64) -> i64 {
    a.div_euclid(b.max(1))
}

fn minus(a: i64, b: i64) -> i64 {
    signed(F::from_i64(a) - F::from_i64(b))
}

/// `rule` of the operands, which are broadcast to `shape`.
pub fn elementwise<const N: usize>(
    shape: &[usize],
    operands: [View; N],
    rule: impl Fn([i64; N]) -> i64 + Sync,
) -> Vec<i64> {
    in_parts(shape.iter().product(), |range| {
        let (parts, rule) = (operands.map(|x| x.spread(shape, range.clone())), &rule);
        (0..range.len()).map(move |i| rule(std::array::from_fn(|k| parts[k][i])))
    })
}

/// For each element of x, `width` results on a new last axis. They share what `find` makes of it.
fn by_rows<T: Copy>(
    x: View,
    width: usize,
    find: impl Fn(i64) -> T + Sync,
    entry: impl Fn(T, usize) -> i64 + Sync,
) -> Vec<i64> {
    in_parts(x.len() * width, |range| {
        let found = (range.start / width..x.len()).map(|i| find(x.at(i)));
        let entry = &entry;
        found.flat_map(move |row| (0..width).map(move |i| entry(row, i))).skip(range.start % width)
    })
}

fn tally(queries: &[View], table: View) -> Vec<i64> {
    let firsts =
        |x: View| -> Vec<i64> { x.all().iter().step_by(table.shape[1]).copied().collect() };
    let keys = Keys::new(View::solved(&table.shape[..1], &firsts(table)));
    let mut counts = vec![0; table.shape[0]];
    queries.iter().flat_map(|&x| firsts(x)).for_each(|x| counts[keys.position(x)] += 1);
    counts
}

/// The sponge's capacity after each of `blocks` but the last. A block overwrites the state's rest.
fn capacities(blocks: View, start: View) -> Vec<i64> {
    const CAPACITY: usize = 4;
    const RATE: usize = 8;
    let permutation = default_goldilocks_poseidon2_12();
    let mut state = [F::ZERO; CAPACITY + RATE];
    state[..CAPACITY].copy_from_slice(&std::array::from_fn::<_, CAPACITY, _>(|i| start.element(i)));
    let absorb = |block: usize| -> [i64; CAPACITY] {
        (0..RATE).for_each(|i| state[CAPACITY + i] = blocks.element(block * RATE + i));
        permutation.permute_mut(&mut state);
        std::array::from_fn(|i| signed(state[i]))
    };
    (0..blocks.shape[0] - 1).flat_map(absorb).collect()
}
