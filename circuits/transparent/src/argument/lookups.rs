//! Lookups, by logarithmic derivatives: Σ 1/(shift − value) = Σ count/(shift − row).
//!
//! Each table has a shift of its own, and a random weight for each column but the first.

use p3_field::PrimeCharacteristicRing;
use p3_maybe_rayon::prelude::*;

use super::channel::{Channel, Check};
use super::claims::Claims;
use super::eq;
use super::fractions::{self, Summed};
use super::hidden::Hidden;
use super::weights::Weights;
use crate::device::{self, Joined, Run, Tree};
use crate::field::{CHUNK, E, F};
use crate::system::{AxisMap, System, Table, Values};

/// The bits of work before the shifts are drawn.
pub const GRINDING: usize = 10;

/// A table with its challenges.
struct Drawn<'a> {
    table: &'a Table,
    shift: E,
    /// The weights of the columns but the first, which has the weight one.
    columns: Vec<E>,
}

/// Reduces all lookups to claims.
pub fn argue(ch: &mut Channel, system: &System, values: Option<&Values>, claims: &mut Claims) {
    ch.grind(GRINDING);
    let draw =
        |table| Drawn { table, shift: ch.challenge(), columns: ch.point(system.width(table) - 1) };
    let tables: Vec<Drawn> = system.index.tables.iter().map(draw).collect();
    let tree = values.map(|values| Tree::new(denominators(&tables, values), system.lookup_count()));
    let summed = fractions::argue(ch, system.lookup_count(), tree);
    claim_denominators(ch, system, &tables, &summed, claims);

    let inverses: Vec<Vec<E>> = tables.par_iter().map(|table| table.inverses(system)).collect();
    let counted = ch.hide(values.map_or(E::ZERO, |values| {
        let of = |(drawn, inverses): (&Drawn, &Vec<E>)| -> E {
            let counts = values.of(drawn.table.counts);
            let rows = inverses.par_iter().enumerate().with_min_len(CHUNK);
            rows.map(|(row, &e)| e * counts.element(row)).sum()
        };
        tables.par_iter().zip(&inverses).map(of).sum()
    }));
    let (numerator, denominator) = summed.sum;
    let expected = ch.multiply(&counted, &denominator);
    ch.assert_zero(Check::Lookups, numerator - expected);
    let factor = ch.challenge();
    claims.expect(&counted * factor);
    for (drawn, inverses) in tables.iter().zip(inverses) {
        claims.weigh(drawn.table.counts, move || Weights::from(inverses).scaled(factor));
    }
}

impl Drawn<'_> {
    /// The weights of all columns.
    fn weights(&self) -> Vec<E> {
        [&[E::ONE], &self.columns[..]].concat()
    }

    /// 1/(shift − row) for each row.
    fn inverses(&self, system: &System) -> Vec<E> {
        let rows = system.len(self.table.counts);
        let Some((first, others)) = self.table.columns else {
            return device::inverses(rows, |row| self.shift - F::from_usize(row));
        };
        let first = system.constant(first);
        let sums = AxisMap::sums(&self.columns, 1).weigh(rows, 1, system.constant(others));
        device::inverses(rows, |row| self.shift - sums[row] - first.element(row))
    }
}

/// shift − value, for every lookup.
fn denominators<'a>(tables: &[Drawn], values: &'a Values) -> Joined<'a> {
    let mut runs = vec![];
    for Drawn { table, shift, columns } in tables {
        for lookup in &table.lookups {
            runs.push(Run::poles(*shift + F::from_i64(lookup.low), columns, values.of(lookup.x)));
        }
    }
    Joined::new(runs, E::ONE)
}

/// The denominators are 1 + (shift − 1) − value where there is a lookup, and 1 elsewhere.
fn claim_denominators(
    ch: &mut Channel,
    system: &System,
    tables: &[Drawn],
    Summed { point, denominators, .. }: &Summed,
    claims: &mut Claims,
) {
    let factor = ch.challenge();
    let (mut start, mut known) = (0, E::ONE);
    for drawn in tables {
        for lookup in &drawn.table.lookups {
            let columns = drawn.weights();
            let end = start + system.len(lookup.x) / columns.len();
            let share = eq::sum_below(point, end) - eq::sum_below(point, start);
            known += (drawn.shift + F::from_i64(lookup.low) - E::ONE) * share;
            let rows = Weights::eq(point, factor, start..end);
            claims.weigh(lookup.x, move || rows.outer(&columns.into()));
            start = end;
        }
    }
    claims.expect(&(Hidden::known(known) - denominators.clone()) * factor);
}
