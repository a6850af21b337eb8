//! The verifier on damaged proofs. It must refuse each, and a panic fails the test.

use p3_field::PrimeCharacteristicRing;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use super::sample::{HONEST, SYSTEM, statement};
use crate::argument::hidden::PADS;
use crate::field::E;
use crate::proof::Proof;
use crate::{MOST_PROOF_BYTES, Refusal, verify};

fn refusal(bytes: &[u8]) -> Refusal {
    verify(&SYSTEM, statement(&HONEST.publics), bytes).expect_err("a damaged proof")
}

fn changed(change: impl FnOnce(&mut Proof)) -> Refusal {
    let mut proof = HONEST.proof.clone();
    change(&mut proof);
    refusal(&proof.to_bytes())
}

#[test]
fn one_message_changed() {
    let count = HONEST.proof.messages.len();
    for number in (0..count - PADS).chain((count - PADS..count).step_by(97)) {
        changed(|proof| proof.messages[number] += E::ONE);
    }
}

#[test]
fn a_message_too_many_or_too_few() {
    assert_eq!(changed(|proof| proof.messages.push(E::ZERO)), Refusal::Length);
    assert_eq!(changed(|proof| _ = proof.messages.pop()), Refusal::Length);
    assert_eq!(changed(|proof| proof.messages.clear()), Refusal::Length);
}

#[test]
fn other_encodings_of_a_valid_proof() {
    let bytes = HONEST.proof.to_bytes();
    assert_eq!(refusal(&[&bytes[..], &[0]].concat()), Refusal::Encoding);
    // The root is a list of one digest. Here its length has a needless second digit.
    assert_eq!(bytes[0], 1);
    assert_eq!(refusal(&[&[0x81, 0], &bytes[1..]].concat()), Refusal::Encoding);
    assert_eq!(
        changed(|proof| proof.messages.resize(MOST_PROOF_BYTES / 16, E::ZERO)),
        Refusal::Encoding
    );
}

#[test]
fn fuzzed_bytes() {
    let (honest, mut rng) = (HONEST.proof.to_bytes(), StdRng::seed_from_u64(15));
    for round in 0..400 {
        let mut bytes = honest.clone();
        // Half of the damage falls on the first bytes, where the lengths lie closest together.
        let at = rng.random_range(0..if round % 8 < 4 { 64 } else { bytes.len() });
        match round % 4 {
            0 => bytes[at] ^= 1 << rng.random_range(0..8),
            1 => bytes.truncate(at),
            2 => drop(bytes.splice(at..at, [0xff; 9])),
            _ => drop(bytes.drain(at..bytes.len().min(at + rng.random_range(1..40)))),
        }
        refusal(&bytes);
    }
}

/// The place of every list and number, but for the inner elements of lists.
fn places(value: &Value, place: String, found: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(k, v)| places(v, format!("{place}/{k}"), found))
        }
        Value::Array(items) => {
            let long = items.len() > 8;
            let ends = items.iter().enumerate().filter(|&(i, _)| !long || i == items.len() - 1);
            ends.for_each(|(i, item)| places(item, format!("{place}/{i}"), found));
            found.push(place);
        }
        _ => found.push(place),
    }
}

/// Random bytes seldom get past the encoding, so this damages each part of a well-formed proof.
#[test]
fn fuzzed_structure() {
    let (mut proof, mut found, mut tried) =
        (serde_json::to_value(&HONEST.proof).unwrap(), vec![], 0);
    places(&proof, String::new(), &mut found);
    let mut rng = StdRng::seed_from_u64(15);
    for place in found {
        let honest = proof.pointer(&place).unwrap().clone();
        let damaged: Vec<Value> = match &honest {
            Value::Array(items) if items.is_empty() => vec![serde_json::json!([0])],
            // Lists of numbers are digests and elements, whose length the encoding fixes.
            Value::Array(items) if !items[0].is_number() || rng.random_ratio(1, 4) => {
                vec![items[1..].into(), [items, &items[..1]].concat().into(), Value::Array(vec![])]
            }
            Value::Number(n) if rng.random_ratio(1, 4) => vec![(n.as_u64().unwrap() ^ 1).into()],
            _ => vec![],
        };
        for value in damaged {
            *proof.pointer_mut(&place).unwrap() = value;
            if let Ok(read) = <Proof as serde::Deserialize>::deserialize(&proof) {
                let verdict = verify(&SYSTEM, statement(&HONEST.publics), &read.to_bytes());
                assert!(verdict.is_err(), "{place} may be changed");
                tried += 1;
            }
        }
        *proof.pointer_mut(&place).unwrap() = honest;
    }
    assert!(tried > 300, "only {tried} proofs were well formed");
}
