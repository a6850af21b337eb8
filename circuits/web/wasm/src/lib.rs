//! The transparent verifier for JavaScript, which `../src/transparent.ts` calls.
//!
//! The caller fills buffers that `allocate` gave, and each call takes over those that it is given.
//! An instance serves one system, and frees it only when the instance itself is dropped.

use jst_transparent::{Statement, System};

#[link(wasm_import_module = "jst")]
unsafe extern "C" {
    /// Hands the caller a digest, or the text of a refusal.
    safe fn reply(start: *const u8, length: usize);
}

/// A buffer of `length` bytes. Its first word is the address of those.
#[unsafe(no_mangle)]
pub extern "C" fn allocate(length: usize) -> Box<Buffer> {
    let mut bytes = vec![0; length];
    Box::new(Buffer { start: bytes.as_mut_ptr(), bytes })
}

/// Bytes that the caller writes.
#[repr(C)]
pub struct Buffer {
    start: *mut u8,
    bytes: Vec<u8>,
}

/// Replies with the system's SHA-256, or with why it cannot be read and then returns null.
#[unsafe(no_mangle)]
pub extern "C" fn open(system: Box<Buffer>) -> Option<Box<System<'static>>> {
    let system = System::open(system.bytes.leak()).inspect_err(|why| send(why.as_bytes())).ok()?;
    send(&system.digest);
    Some(Box::new(system))
}

/// The soundness of the system's proofs.
#[unsafe(no_mangle)]
pub extern "C" fn security_bits(system: &System) -> f64 {
    jst_transparent::security_bits(system)
}

/// Whether the proof is valid. If not, it replies with why. `publics` are little-endian uint64.
#[unsafe(no_mangle)]
pub extern "C" fn verify(
    system: &System,
    label: Box<Buffer>,
    publics: Box<Buffer>,
    proof: Box<Buffer>,
) -> bool {
    let publics: Vec<_> =
        publics.bytes.as_chunks().0.iter().map(|&value| u64::from_le_bytes(value)).collect();
    let statement = Statement { label: &label.bytes, publics: &publics };
    let verdict = jst_transparent::verify(system, statement, &proof.bytes);
    verdict.inspect_err(|refusal| send(refusal.to_string().as_bytes())).is_ok()
}

fn send(bytes: &[u8]) {
    reply(bytes.as_ptr(), bytes.len());
}
