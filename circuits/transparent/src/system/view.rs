//! Reading a tensor's integers, at whatever width they lie, and broadcasting them.

use std::borrow::Cow;
use std::ops::Range;

use p3_field::PrimeCharacteristicRing;

use crate::field::F;

#[derive(Clone, Copy)]
enum Integers<'a> {
    One(&'a [[u8; 1]]),
    Two(&'a [[u8; 2]]),
    Four(&'a [[u8; 4]]),
    Eight(&'a [[u8; 8]]),
    Solved(&'a [i64]),
}

/// A tensor's values, in row-major order.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub shape: &'a [usize],
    integers: Integers<'a>,
}

impl<'a> View<'a> {
    /// Little-endian signed integers of `width` bytes.
    pub fn stored(shape: &'a [usize], bytes: &'a [u8], width: usize) -> Self {
        let integers = match width {
            1 => Integers::One(bytes.as_chunks().0),
            2 => Integers::Two(bytes.as_chunks().0),
            4 => Integers::Four(bytes.as_chunks().0),
            8 => Integers::Eight(bytes.as_chunks().0),
            _ => panic!("no integer has {width} bytes"),
        };
        Self { shape, integers }
    }

    /// Integers in memory.
    pub fn solved(shape: &'a [usize], values: &'a [i64]) -> Self {
        assert_eq!(values.len(), shape.iter().product::<usize>());
        Self { shape, integers: Integers::Solved(values) }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// One element.
    #[inline(always)]
    pub fn at(&self, i: usize) -> i64 {
        match self.integers {
            Integers::One(x) => i8::from_le_bytes(x[i]).into(),
            Integers::Two(x) => i16::from_le_bytes(x[i]).into(),
            Integers::Four(x) => i32::from_le_bytes(x[i]).into(),
            Integers::Eight(x) => i64::from_le_bytes(x[i]),
            Integers::Solved(x) => x[i],
        }
    }

    /// One element, in the field.
    #[inline(always)]
    pub fn element(&self, i: usize) -> F {
        F::from_i64(self.at(i))
    }

    /// Consecutive elements.
    pub fn read(&self, range: Range<usize>) -> Cow<'a, [i64]> {
        fn widen<const N: usize, T: Into<i64>>(
            stored: &[[u8; N]],
            decode: impl Fn([u8; N]) -> T,
        ) -> Cow<'static, [i64]> {
            stored.iter().map(|&bytes| decode(bytes).into()).collect()
        }
        match self.integers {
            Integers::One(x) => widen(&x[range], i8::from_le_bytes),
            Integers::Two(x) => widen(&x[range], i16::from_le_bytes),
            Integers::Four(x) => widen(&x[range], i32::from_le_bytes),
            Integers::Eight(x) => widen(&x[range], i64::from_le_bytes),
            Integers::Solved(x) => x[range].into(),
        }
    }

    /// All elements.
    pub fn all(&self) -> Cow<'a, [i64]> {
        self.read(0..self.len())
    }

    /// Consecutive elements of the tensor broadcast to `shape`.
    pub fn spread(&self, shape: &[usize], range: Range<usize>) -> Cow<'a, [i64]> {
        if self.len() == shape.iter().product::<usize>() {
            return self.read(range);
        }
        let mut values = Vec::with_capacity(range.len());
        broadcast_runs(self.shape, shape, range, |source, step, run| match step {
            0 => values.resize(values.len() + run.len(), self.at(source)),
            _ => values.extend((source..source + run.len()).map(|i| self.at(i))),
        });
        values.into()
    }
}

/// Splits a `range` of a tensor that is broadcast `from` one shape `to` another into runs.
///
/// Calls `visit(source, step, run)`: the run begins with the element `source`, and either goes on
/// with the next ones (step 1) or repeats it (step 0).
pub fn broadcast_runs(
    from: &[usize],
    to: &[usize],
    range: Range<usize>,
    mut visit: impl FnMut(usize, usize, Range<usize>),
) {
    // From the last axis to the first: (size, stride), with neighbours of one kind merged.
    let (mut axes, mut stride) = (Vec::<(usize, usize)>::new(), 1);
    for (&size, &own) in to.iter().rev().zip(from.iter().rev().chain(std::iter::repeat(&1))) {
        assert!(own == size || own == 1, "cannot broadcast {from:?} to {to:?}");
        match axes.last_mut() {
            _ if size == 1 => {}
            Some((merged, step)) if (*step == 0) == (own == 1) => *merged *= size,
            _ => axes.push((size, if own == 1 { 0 } else { stride })),
        }
        stride *= own;
    }
    let (length, step) = axes.first().copied().unwrap_or((1, 0));
    let mut at = range.start;
    while at < range.end {
        let place = |(rest, source), &(size, stride)| (rest / size, source + rest % size * stride);
        let end = range.end.min(at - at % length + length);
        visit(axes.iter().fold((at, 0), place).1, step, at..end);
        at = end;
    }
}
