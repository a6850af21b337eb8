//! The part of the protocol that prover and verifier share: from a system to two evaluations of
//! the committed witness.

pub mod channel;
mod claims;
pub mod eq;
mod equations;
pub mod folding;
pub mod fractions;
pub mod hidden;
pub mod lookups;
mod multiplications;
mod sumcheck;

use channel::{Channel, Check, Evaluation};
use claims::Claims;
use hidden::{Hidden, RESERVED};
use p3_field::PrimeCharacteristicRing;
use sumcheck::Columns;

use crate::commitment;
use crate::field::{E, F, dot};
use crate::system::{System, Values};

/// What only the prover has: the tensors that constraints read, and the committed cells.
pub struct Witness<'a> {
    pub values: Values<'a>,
    pub cells: &'a [F],
}

/// The variables of the committed vector.
pub fn committed_variables(system: &System) -> usize {
    eq::variables(RESERVED + system.cell_count()).max(*commitment::SIZES.start())
}

/// Whether the assertions hold, provided that the committed witness has the two evaluations.
pub fn argue(
    ch: &mut Channel,
    system: &System,
    publics: &[F],
    witness: Option<Witness>,
) -> (bool, [Evaluation; 2]) {
    let (values, cells) = witness.map(|witness| (witness.values, witness.cells)).unzip();
    let mut claims = Claims::new(system);
    lookups::argue(ch, system, values.as_ref(), &mut claims);
    multiplications::argue(ch, system, values.as_ref(), &mut claims);
    equations::argue(ch, system, values.as_ref(), &mut claims);
    drop(values);
    claim_publics(ch, system, publics, &mut claims);

    let variables = committed_variables(system);
    let of_cells = settle(ch, claims, variables, cells);
    let (holds, of_pads) = ch.close(variables);
    (holds, [of_cells, of_pads])
}

fn claim_publics(ch: &mut Channel, system: &System, mut publics: &[F], claims: &mut Claims) {
    for &x in &system.index.publics {
        let own = publics.split_off(..system.len(x)).expect("the statement has been counted");
        let weights = ch.weights(own.len());
        claims.expect(Hidden::known(dot(&weights, own)));
        claims.weigh(x, || weights);
    }
}

/// Reduces the sum of all claims to one evaluation of the cells, which their salt makes uniform.
fn settle(ch: &mut Channel, claims: Claims, variables: usize, cells: Option<&[F]>) -> Evaluation {
    let (covector, total) = claims.pull();
    let (end, weight);
    if let Some(cells) = cells {
        let columns = Columns::pair(&cells[..covector.len()], &covector);
        drop(covector);
        end = sumcheck::plain(ch, &total, variables, columns);
        weight = end.values[1];
    } else {
        end = sumcheck::plain(ch, &total, variables, Columns::pair::<E, E>(&[], &[]));
        weight = eq::Eq::new(&end.point, E::ONE).evaluate(&covector);
    }
    let value = ch.reveal(end.values[0]);
    ch.assert_zero(Check::Claims, end.claim - Hidden::known(weight * value));
    Evaluation { point: end.point, value }
}
