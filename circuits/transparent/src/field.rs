//! The two fields, and eight elements side by side.

use std::array::from_fn;
use std::ops::{Add, Mul, Sub};

use p3_field::extension::BinomialExtensionField;
use p3_field::{ExtensionField, Field, PackedFieldExtension, PackedValue, PrimeCharacteristicRing};
use p3_goldilocks::Goldilocks;

/// The field of the witness.
pub type F = Goldilocks;
/// The field of challenges and messages.
pub type E = BinomialExtensionField<F, 2>;

/// How many elements one thread takes at a time.
pub const CHUNK: usize = 1 << 12;

/// The number of elements in `Lanes`. It is the same on every CPU, and so are proofs.
pub const LANES: usize = 1 << LOG_LANES;
/// The bits of an index that choose its lane.
pub const LOG_LANES: usize = 3;

type Register = <E as ExtensionField<F>>::ExtensionPacking;
const WIDTH: usize = <F as Field>::Packing::WIDTH;

/// Eight elements of `E`, in as many vector registers as this CPU needs for them.
#[derive(Clone, Copy)]
pub struct Lanes([Register; LANES / WIDTH]);

impl Lanes {
    pub const ZERO: Self = Self([Register::ZERO; LANES / WIDTH]);

    /// `value` in every lane.
    #[inline]
    pub fn splat(value: E) -> Self {
        Self([value.into(); LANES / WIDTH])
    }

    /// The `block`th eight of `values`, which continue with `fill`.
    #[inline]
    pub fn load<T: Copy + Into<E>>(values: &[T], block: usize, fill: E) -> Self {
        let rest = values.get(block * LANES..).unwrap_or_default();
        match rest.first_chunk::<LANES>() {
            Some(eight) => Self::from_fn(|lane| eight[lane].into()),
            None => Self::from_fn(|lane| rest.get(lane).map_or(fill, |&value| value.into())),
        }
    }

    /// The eight elements.
    pub fn unpack(self) -> [E; LANES] {
        from_fn(|i| PackedFieldExtension::<F, E>::extract(&self.0[i / WIDTH], i % WIDTH))
    }

    #[inline]
    fn from_fn(lane: impl Fn(usize) -> E) -> Self {
        Self(from_fn(|part| PackedFieldExtension::<F, E>::from_ext_fn(|i| lane(part * WIDTH + i))))
    }
}

macro_rules! lane_by_lane {
    ($($operator:ident $method:ident),*) => {$(
        impl $operator for Lanes {
            type Output = Self;
            #[inline(always)]
            fn $method(mut self, other: Self) -> Self {
                for (a, b) in self.0.iter_mut().zip(other.0) {
                    *a = a.$method(b);
                }
                self
            }
        }
    )*};
}

lane_by_lane!(Add add, Sub sub, Mul mul);

/// Σ a·b.
pub fn dot<T: Copy>(a: &[E], b: &[T]) -> E
where
    E: Mul<T, Output = E>,
{
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(&a, &b)| a * b).sum()
}
