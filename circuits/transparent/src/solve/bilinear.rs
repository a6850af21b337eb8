//! Contractions and convolutions, exactly, as tiles of floating-point matrix products.

use std::ops::Range;

use p3_field::PrimeCharacteristicRing;
use p3_maybe_rayon::prelude::*;

use super::hints::elementwise;
use super::signed;
use crate::field::F;
use crate::system::{Form, Slide, View, broadcast_runs};

/// The rows and the columns of a tile of the result.
const TILE: usize = 128;
/// Every integer of up to so many bits is an `f64`.
const EXACT_BITS: u32 = f64::MANTISSA_DIGITS;

/// form(a, b), which has `shape`.
pub fn apply(form: &Form, a: View, b: View, shape: &[usize]) -> Vec<i64> {
    match form {
        Form::Elementwise => {
            elementwise(shape, [a, b], |[a, b]| signed(F::from_i64(a) * F::from_i64(b)))
        }
        Form::Contraction => contract(a, b, shape),
        Form::Convolution { group, axes } => convolve(a, b, *group, axes, shape),
    }
}

fn contract(a: View, b: View, shape: &[usize]) -> Vec<i64> {
    let (batches, &[m, n]) = shape.split_last_chunk().expect("a matrix has two axes");
    let k = a.shape[a.shape.len() - 1];
    let own_batch = |x: View, batch: usize| {
        let mut own = 0;
        broadcast_runs(&x.shape[..x.shape.len() - 2], batches, batch..batch + 1, |i, _, _| own = i);
        own
    };
    tiled(batches.iter().product(), m, n, |batch, rows, columns| {
        let (left, right) = (own_batch(a, batch) * m, own_batch(b, batch) * k * n);
        let mut tile = Vec::with_capacity(k * columns.len());
        for start in (0..k).map(|row| right + row * n) {
            tile.extend_from_slice(&b.read(start + columns.start..start + columns.end));
        }
        let left = a.read((left + rows.start) * k..(left + rows.end) * k);
        multiply(&left, &tile, [rows.len(), k, columns.len()])
    })
}

fn convolve(x: View, filters: View, groups: usize, axes: &[Slide], shape: &[usize]) -> Vec<i64> {
    let (m, channels, plane) = (shape[1] / groups, filters.shape[1], x.shape[2..].iter().product());
    let (taps, n): (usize, usize) =
        (filters.shape[2..].iter().product(), shape[2..].iter().product());
    // For each tap and each output, the position that it reads in a channel.
    let mut reads = vec![vec![Some(0u32)]];
    for (axis, slide) in (2..).zip(axes) {
        let size = x.shape[axis];
        let extended = |before: &[Option<u32>], tap| -> Vec<Option<u32>> {
            let own = (0..shape[axis]).map(|output| slide.reads(output, tap, size));
            let join = |at: Option<u32>, own: Option<usize>| Some(at? * size as u32 + own? as u32);
            before.iter().flat_map(|&at| own.clone().map(move |own| join(at, own))).collect()
        };
        let kernel = 0..filters.shape[axis];
        reads = reads.iter().flat_map(|all| kernel.clone().map(|tap| extended(all, tap))).collect();
    }
    let (k, plane): (usize, usize) = (channels * taps, plane);
    let x = x.all();
    tiled(shape[0] * groups, m, n, |batch, rows, columns| {
        let mut patches = Vec::with_capacity(k * columns.len());
        for channel in batch * channels..(batch + 1) * channels {
            let values = &x[channel * plane..][..plane];
            for tap in &reads {
                let value = |at: &Option<u32>| at.map_or(0, |at| values[at as usize]);
                patches.extend(tap[columns.clone()].iter().map(value));
            }
        }
        let first = batch % groups * m;
        let left = filters.read((first + rows.start) * k..(first + rows.end) * k);
        multiply(&left, &patches, [rows.len(), k, columns.len()])
    })
}

/// A result [batches, m, n], of which `tile(batch, rows, columns)` gives a part.
fn tiled(
    batches: usize,
    m: usize,
    n: usize,
    tile: impl Fn(usize, Range<usize>, Range<usize>) -> Vec<F> + Sync,
) -> Vec<i64> {
    let cuts = |len: usize| (0..len).step_by(TILE).map(move |start| start..len.min(start + TILE));
    let of_batch =
        |batch| cuts(m).flat_map(move |rows| cuts(n).map(move |c| (batch, rows.clone(), c)));
    let places: Vec<_> = (0..batches).flat_map(of_batch).collect();
    let tiles: Vec<_> = places.par_iter().cloned().map(|(b, rows, c)| tile(b, rows, c)).collect();
    let mut result = vec![0; batches * m * n];
    for ((batch, rows, columns), tile) in places.into_iter().zip(tiles) {
        for (row, values) in rows.zip(tile.chunks(columns.len())) {
            let own = result[(batch * m + row) * n + columns.start..].iter_mut();
            own.zip(values).for_each(|(slot, &value)| *slot = signed(value));
        }
    }
    result
}

/// a [m, k] @ b [k, n]. While a sum could pass `EXACT_BITS`, the wider operand is cut in two.
fn multiply(a: &[i64], b: &[i64], sizes @ [m, k, n]: [usize; 3]) -> Vec<F> {
    let bits = |x: &[i64]| 64 - x.iter().fold(0, |all, x| all | x.unsigned_abs()).leading_zeros();
    let (bits_a, bits_b) = (bits(a), bits(b));
    if bits_a + bits_b + k.next_power_of_two().ilog2() > EXACT_BITS {
        let (wide, shift) = if bits_a > bits_b { (a, bits_a / 2) } else { (b, bits_b / 2) };
        let high: Vec<i64> = wide.iter().map(|x| x >> shift).collect();
        let low: Vec<i64> = wide.iter().map(|x| x & ((1 << shift) - 1)).collect();
        let [high, low] = [high, low].map(|part| match bits_a > bits_b {
            true => multiply(&part, b, sizes),
            false => multiply(a, &part, sizes),
        });
        let base = F::from_u64(1 << shift);
        return high.into_iter().zip(low).map(|(high, low)| high * base + low).collect();
    }
    let [a, b] = [a, b].map(|x| x.iter().map(|&x| x as f64).collect::<Vec<f64>>());
    let mut c = vec![0.0; m * n];
    assert!(a.len() == m * k && b.len() == k * n);
    let (pa, pb, pc, row_a, row_b) =
        (a.as_ptr(), b.as_ptr(), c.as_mut_ptr(), k as isize, n as isize);
    // SAFETY: the three matrices are distinct, row-major, and of the sizes that were asserted.
    unsafe { matrixmultiply::dgemm(m, k, n, 1.0, pa, row_a, 1, pb, row_b, 1, 0.0, pc, row_b, 1) };
    c.into_iter().map(|sum| F::from_i64(sum as i64)).collect()
}
