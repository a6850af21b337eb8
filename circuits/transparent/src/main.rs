//! Answers requests in order. It exits at once when its input ends or its parent is gone.
//!
//! A request is a line of JSON and then as many bytes as it names. A reply is a line of JSON that
//! repeats the request's id.

use std::error::Error;
use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Sender, channel};
use std::time::Instant;
use std::{process, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use jst_transparent::{Statement, System, prove, security_bits, verify};
use memmap2::MmapOptions;
use serde::Deserialize;
use serde_json::{Value, json};

/// Freed memory is used again, where the system's allocator would fault its pages in anew.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Deserialize)]
struct Request {
    id: Option<String>,
    bytes: u64,
    #[serde(flatten)]
    command: Command,
}

#[derive(Deserialize)]
#[serde(tag = "command", rename_all = "lowercase")]
enum Command {
    /// Opens one more system of the circuit with this digest, for as long as the process lives.
    Load { system: PathBuf, copy: Option<FileCopy>, circuit: String },
    /// The bytes are the private tensors, each with so many little-endian int64.
    Prove { number: usize, privates: Vec<(String, usize)> },
    /// The bytes are the proof.
    Verify { number: usize, publics: Vec<u64> },
}

/// What to read in a file's place: a part of an inherited descriptor, or on Windows of a path.
#[derive(Deserialize)]
struct FileCopy {
    #[cfg(unix)]
    descriptor: std::os::fd::RawFd,
    #[cfg(not(unix))]
    path: PathBuf,
    start: u64,
    size: usize,
}

/// The systems in the order of their loading, each with its circuit's digest.
type Loaded = Vec<(System<'static>, String)>;

fn main() -> Result<(), Box<dyn Error>> {
    #[cfg(all(unix, target_arch = "x86_64", not(target_feature = "avx2")))]
    become_fastest_build();
    #[cfg(unix)]
    thread::spawn(end_with_parent);
    let (sender, requests) = channel();
    thread::spawn(move || {
        if let Err(error) = receive(&sender) {
            eprintln!("bad request: {error}");
            process::exit(2);
        }
        process::exit(0);
    });
    let (mut output, mut loaded) = (io::stdout().lock(), vec![]);
    for (Request { id, command, .. }, bytes) in requests {
        let reply = answer(&mut loaded, command, &bytes);
        let mut reply = reply.unwrap_or_else(|error| json!({ "error": error }));
        reply["id"] = json!(id);
        writeln!(output, "{reply}")?;
        output.flush()?;
    }
    Ok(())
}

/// Reads while a proof is made, so that the end of the input is noticed at once.
fn receive(requests: &Sender<(Request, Vec<u8>)>) -> Result<(), Box<dyn Error>> {
    let mut input = io::stdin().lock();
    loop {
        let (mut line, mut bytes) = (String::new(), vec![]);
        if input.read_line(&mut line)? == 0 {
            return Ok(());
        }
        let request: Request = serde_json::from_str(&line)?;
        if input.by_ref().take(request.bytes).read_to_end(&mut bytes)? as u64 != request.bytes {
            return Ok(());
        }
        requests.send((request, bytes))?;
    }
}

/// Forks of the parent may keep the input open after it is gone.
#[cfg(unix)]
fn end_with_parent() {
    let Ok(parent) = std::env::var("JST_PARENT") else { return };
    while std::os::unix::process::parent_id().to_string() == parent {
        thread::sleep(std::time::Duration::from_millis(50));
    }
    process::exit(0);
}

fn answer(loaded: &mut Loaded, command: Command, bytes: &[u8]) -> Result<Value, String> {
    match command {
        Command::Load { system: path, copy, circuit } => {
            let system =
                open(&path, copy).map_err(|e| format!("Cannot read {}: {e}", path.display()))?;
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

fn open(path: &Path, copy: Option<FileCopy>) -> Result<System<'static>, Box<dyn Error>> {
    let mut options = MmapOptions::new();
    // SAFETY: nothing writes into a copy, and jst verifies from copies alone. A file itself is
    // mapped only to compile it, or for a proof that is then verified.
    let bytes = unsafe {
        match copy {
            #[cfg(unix)]
            Some(copy) => options.offset(copy.start).len(copy.size).map(copy.descriptor)?,
            #[cfg(not(unix))]
            Some(copy) => options.offset(copy.start).len(copy.size).map(&File::open(copy.path)?)?,
            None => options.map(&File::open(path)?)?,
        }
    };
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
