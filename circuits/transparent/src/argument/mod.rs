//! The part of the protocol that prover and verifier share: from a system to two evaluations of
//! the committed witness.

pub mod channel;
pub mod claims;
mod columns;
pub mod eq;
mod equations;
pub mod folding;
pub mod fractions;
pub mod hidden;
pub mod lookups;
mod multiplications;
mod sumcheck;
pub mod weights;

use channel::{Channel, Check, Evaluation};
use claims::Claims;
use columns::Columns;
use hidden::{Hidden, RESERVED};
use p3_field::PrimeCharacteristicRing;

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

    let of_cells = settle(ch, system, claims, cells);
    let (holds, of_pads) = ch.close(committed_variables(system));
    (holds, [of_cells, of_pads])
}

fn claim_publics(ch: &mut Channel, system: &System, mut publics: &[F], claims: &mut Claims) {
    for &x in &system.index.publics {
        let own = publics.split_off(..system.len(x)).expect("the statement has been counted");
        let weights = ch.weights(own.len());
        claims.expect(Hidden::known(dot(&weights.dense(), own)));
        claims.weigh(x, || weights);
    }
}

/// Reduces the sum of all claims to one evaluation of the cells, which their salt makes uniform.
fn settle(ch: &mut Channel, system: &System, claims: Claims, cells: Option<&[F]>) -> Evaluation {
    let (variables, len) = (committed_variables(system), RESERVED + system.cell_count());
    let (end, total, weight);
    if let Some(cells) = cells {
        let mut covector = E::zero_vec(len);
        total = claims.spell_out(&mut covector);
        end = sumcheck::plain(ch, variables, Columns::pair(&cells[..len], covector));
        weight = end.values[1];
    } else {
        // The verifier needs the covector at one point only, so it never holds all of it.
        end = sumcheck::plain(ch, variables, Columns::unknown());
        (total, weight) = claims.evaluate(&end.point);
    }
    let value = ch.reveal(end.values[0]);
    ch.assert_zero(Check::Claims, end.claim(&total) - Hidden::known(weight * value));
    Evaluation { point: end.point, value }
}
