//! The witness: every tensor's value, from the private ones alone. Nothing here is trusted.

pub mod bilinear;
mod hints;

use std::collections::HashMap;
use std::ops::Range;

use p3_field::{PrimeCharacteristicRing, PrimeField64};
use p3_maybe_rayon::prelude::*;

use crate::argument::hidden::RESERVED;
use crate::field::{CHUNK, F};
use crate::system::{AxisMap, Ref, Rule, System, Table, Values};

/// The tensors that the argument reads, and `len` cells of which the reserved ones are zero.
pub fn solve<'a>(
    system: &'a System,
    mut privates: HashMap<String, Vec<i64>>,
    len: usize,
) -> Result<(Values<'a>, Vec<F>), String> {
    let last_use = last_uses(system);
    let mut values = Values { system, solved: vec![vec![]; last_use.len()] };
    let (mut cells, mut start) = (F::zero_vec(len), RESERVED);
    for x in (0..last_use.len()).filter(|&x| last_use[x].is_some()) {
        values.solved[x] = match system.rule(x) {
            Rule::Private { name } => {
                let given = privates.remove(name).filter(|given| given.len() == system.len(x));
                let given = given.ok_or(format!("'{name}' must be {} values", system.len(x)))?;
                given.into_iter().map(|value| signed(F::from_i64(value))).collect()
            }
            _ => compute(&values, x)?,
        };
        if system.has_cells(x) {
            let own = cells[start..].par_iter_mut().zip(&values.solved[x]);
            own.with_min_len(CHUNK).for_each(|(cell, &value)| *cell = F::from_i64(value));
            start += system.len(x);
        }
        for spent in reads(system.rule(x)).into_iter().filter(|&read| last_use[read] == Some(x)) {
            values.solved[spent] = vec![];
        }
    }
    Ok((values, cells))
}

/// The signed integer nearest to zero that stands for `x`.
#[inline]
fn signed(x: F) -> i64 {
    let residue = x.as_canonical_u64();
    (if residue > F::ORDER_U64 / 2 { residue.wrapping_sub(F::ORDER_U64) } else { residue }) as i64
}

/// A tensor of `len` elements, which `part` gives range by range.
fn in_parts<I: IntoIterator<Item = i64>>(
    len: usize,
    part: impl Fn(Range<usize>) -> I + Sync,
) -> Vec<i64> {
    let mut all = vec![0; len];
    all.par_chunks_mut(CHUNK).enumerate().for_each(|(number, own)| {
        let values = part(number * CHUNK..number * CHUNK + own.len());
        own.iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
    });
    all
}

fn compute(values: &Values, x: Ref) -> Result<Vec<i64>, String> {
    let (system, shape, len) = (values.system, values.system.shape(x), values.system.len(x));
    Ok(match *system.rule(x) {
        Rule::Private { .. } | Rule::Constant { .. } => vec![],
        _ if len == 0 => vec![],
        Rule::Advice { ref hint, ref operands } => {
            hints::run(hint, shape, &operands.iter().map(|&x| values.of(x)).collect::<Vec<_>>())?
        }
        Rule::Counts => {
            let table = system.index.tables.iter().find(|table| table.counts == x);
            counts(values, table.ok_or("counts belong to no table")?)
        }
        Rule::Combine { ref terms, offset } => in_parts(len, |range| {
            let spread = |x| values.of(x).spread(shape, range.clone());
            let mut sums: Vec<F> = spread(offset).iter().map(|&c| F::from_i64(c)).collect();
            for &(term, coefficient) in terms {
                for ((sum, &a), &b) in
                    sums.iter_mut().zip(&*spread(term)).zip(&*spread(coefficient))
                {
                    *sum += F::from_i64(a) * F::from_i64(b);
                }
            }
            sums.into_iter().map(signed)
        }),
        Rule::Select { .. } => {
            let mut all = Vec::with_capacity(len);
            system.each_run(x, |source, start, _, length| {
                let source = values.of(source);
                all.extend((start..start + length).map(|i| source.at(i)));
            });
            all
        }
        Rule::Mix { x, matrix } => {
            let (x, map) = (values.of(x), AxisMap::matrix(values.of(matrix)).transposed());
            let mixed = map.apply(len / map.rows.len(), 1, |entry, i| entry * x.element(i));
            mixed.into_iter().map(signed).collect()
        }
        Rule::Product { ref form, a, b } => {
            bilinear::apply(form, values.of(a), values.of(b), shape)
        }
    })
}

/// How often each row is looked up. What is in no row is left out, and fails the proof.
fn counts(values: &Values, table: &Table) -> Vec<i64> {
    let mut counts = vec![0; values.system.len(table.counts)];
    let keys = table.columns.map(|(first, _)| hints::Keys::new(values.of(first)));
    for lookup in &table.lookups {
        for &first in values.of(lookup.x).all().iter().step_by(values.system.width(table)) {
            let key = signed(F::from_i64(first) - F::from_i64(lookup.low));
            let row = keys.as_ref().map_or(key as usize, |keys| keys.position(key));
            if let Some(count) = counts.get_mut(row) {
                *count += 1;
            }
        }
    }
    counts
}

/// The tensors that a rule reads, but for those that are always constants.
fn reads(rule: &Rule) -> Vec<Ref> {
    match rule {
        Rule::Private { .. } | Rule::Counts | Rule::Constant { .. } => vec![],
        Rule::Advice { operands: all, .. } | Rule::Select { sources: all, .. } => all.clone(),
        Rule::Combine { terms, .. } => terms.iter().map(|&(term, _)| term).collect(),
        Rule::Mix { x, .. } => vec![*x],
        Rule::Product { a, b, .. } => vec![*a, *b],
    }
}

/// For each tensor that must be computed, the last one that reads it. The argument comes after all.
fn last_uses(system: &System) -> Vec<Option<usize>> {
    let index = &system.index;
    let mut kept = index.publics.clone();
    kept.extend(index.multiplications.iter().flat_map(|m| [m.a, m.b].into_iter().chain(m.c)));
    for table in &index.tables {
        kept.extend(table.lookups.iter().map(|lookup| lookup.x).chain([table.counts]));
    }
    let products = index.equations.iter().flat_map(|equation| &equation.products);
    let operands = products.map(|&(product, _)| reads(system.rule(product)));
    kept.extend(operands.filter(|both| both.iter().all(|&x| system.fixed(x).is_none())).flatten());

    let mut last_use = vec![None; index.tensors.len()];
    kept.into_iter().for_each(|x| last_use[x] = Some(usize::MAX));
    for x in (0..last_use.len()).rev() {
        if system.has_cells(x) {
            last_use[x].get_or_insert(x);
        }
        if last_use[x].is_some() {
            reads(system.rule(x)).into_iter().for_each(|read| _ = last_use[read].get_or_insert(x));
        }
    }
    last_use
}
