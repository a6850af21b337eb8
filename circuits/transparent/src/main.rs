//! Answers requests in order, until its input ends.
//!
//! A request is a line of JSON and then as many bytes as it names. A reply is a line of JSON.

use std::error::Error;
use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use jst_transparent::{Statement, System, prove, security_bits, verify};
use memmap2::Mmap;
use serde::Deserialize;
use serde_json::{Value, json};

/// Freed memory is used again, where the system's allocator would fault its pages in anew.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Deserialize)]
struct Request {
    bytes: u64,
    #[serde(flatten)]
    command: Command,
}

#[derive(Deserialize)]
#[serde(tag = "command", rename_all = "lowercase")]
enum Command {
    /// Opens one more system of the circuit with this digest, for as long as the process lives.
    Load { system: PathBuf, circuit: String },
    /// The bytes are the private tensors, each with so many little-endian int64.
    Prove { number: usize, privates: Vec<(String, usize)> },
    /// The bytes are the proof.
    Verify { number: usize, publics: Vec<u64> },
}

/// The systems in the order of their loading, each with its circuit's digest.
type Loaded = Vec<(System<'static>, String)>;

fn main() -> Result<(), Box<dyn Error>> {
    #[cfg(all(unix, target_arch = "x86_64", not(target_feature = "avx2")))]
    become_fastest_build();
    let (mut input, mut output, mut loaded) = (io::stdin().lock(), io::stdout().lock(), vec![]);
    loop {
        let (mut line, mut bytes) = (String::new(), vec![]);
        if input.read_line(&mut line)? == 0 {
            return Ok(());
        }
        let request: Request = serde_json::from_str(&line)?;
        input.by_ref().take(request.bytes).read_to_end(&mut bytes)?;
        let reply = answer(&mut loaded, request.command, &bytes);
        writeln!(output, "{}", reply.unwrap_or_else(|error| json!({ "error": error })))?;
        output.flush()?;
    }
}

fn answer(loaded: &mut Loaded, command: Command, bytes: &[u8]) -> Result<Value, String> {
    match command {
        Command::Load { system: path, circuit } => {
            let system = open(&path).map_err(|e| format!("Cannot read {}: {e}", path.display()))?;
            let reply = json!({ "security_bits": security_bits(&system) });
            loaded.push((system, circuit));
            Ok(reply)
        }
        Command::Prove { number, privates } => {
            let (system, circuit) = loaded.get(number).ok_or("No such system is loaded")?;
            let started = Instant::now();
            let mut values = bytes.as_chunks().0.iter().map(|&value| i64::from_le_bytes(value));
            let tensor = |(name, len)| (name, values.by_ref().take(len).collect());
            let privates = privates.into_iter().map(tensor).collect();
            let proved = prove(system, circuit.as_bytes(), privates);
            let proved = proved.map_err(|error| format!("Cannot prove: {error}"))?;
            Ok(json!({
                "proof": BASE64_STANDARD.encode(proved.proof),
                "publics": proved.publics,
                "satisfied": proved.satisfied,
                "seconds": started.elapsed().as_secs_f64(),
            }))
        }
        Command::Verify { number, publics } => {
            let (system, circuit) = loaded.get(number).ok_or("No such system is loaded")?;
            let statement = Statement { label: circuit.as_bytes(), publics: &publics };
            Ok(match verify(system, statement, bytes) {
                Ok(()) => json!({ "valid": true }),
                Err(refusal) => json!({ "valid": false, "reason": refusal.to_string() }),
            })
        }
    }
}

fn open(path: &Path) -> Result<System<'static>, Box<dyn Error>> {
    // SAFETY: jst replaces a compiled file by renaming another, and never writes into one.
    let bytes = unsafe { Mmap::map(&File::open(path)?)? };
    Ok(System::open(Box::leak(Box::new(bytes)))?)
}

/// Plonky3 picks its vector instructions when it is compiled. So a portable wheel holds one build
/// for each level of x86-64, and the lowest hands over to the highest that this CPU runs.
#[cfg(all(unix, target_arch = "x86_64", not(target_feature = "avx2")))]
fn become_fastest_build() {
    use std::os::unix::process::CommandExt;

    macro_rules! has {
        ($($feature:tt)*) => { $(is_x86_feature_detected!($feature))&&* };
    }
    let v3 = has!("avx2" "bmi1" "bmi2" "f16c" "fma" "lzcnt" "movbe");
    let v4 = v3 && has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl");
    let Ok(own) = std::env::current_exe() else { return };
    for (_, level) in [(v4, "x86-64-v4"), (v3, "x86-64-v3")].iter().filter(|(runs, _)| *runs) {
        // This returns only if the wheel has no such build.
        let _ = std::process::Command::new(own.with_file_name(format!("jst-transparent-{level}")))
            .exec();
    }
}
