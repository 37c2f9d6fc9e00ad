//! `--env build`: a virtual environment made by uv from the project's own metadata, in a sandbox.

use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs, io};

use anyhow::{Context, Result, bail};
use fixbay_sandboxes::python::{Python, PythonEnv};
use fixbay_sandboxes::{Cancel, FILE_DATE, Limits, Mount, Sandbox, host};
use jiff::Timestamp;
use serde_json::json;

use super::index::Index;
use super::{Extras, Interpreter, Source, requirements};
use crate::cache::{self, Entry, Shelf};
use crate::download::read_pinned;
use crate::prepare::{NotNow, Prepared, base};

const SCRIPT: &str = include_str!("install.py");
const VENV: &str = "/opt/venv";
const UV: &str = "/opt/uv";
const INTERPRETER: &str = "interpreter.json";

/// uv installs for no older Python.
const OLDEST_MINOR: u32 = 8;
const MAX_INTERPRETERS: usize = 3;
const LIMITS: Limits =
    Limits { seconds: 1800, memory_mb: 16384, disk_mb: 12288, processes: 1024, output_mb: 64 };

/// Rust's name for each architecture, the pinned wheel, and its SHA-256.
const PINNED_UV: [(&str, &str, &str); 2] = [
    (
        "x86_64",
        "uv-0.14.0-py3-none-musllinux_1_1_x86_64.whl",
        "f8931a38a233d76dcd5ce36056d53d5e9cd3d68b0eecbd8a4efdf059abdd731c",
    ),
    (
        "aarch64",
        "uv-0.14.0-py3-none-manylinux2014_aarch64.manylinux_2_17_aarch64.musllinux_1_1_aarch64.whl",
        "8e0f49f43a6b8dffa1101e53543e751f8ef2b89e2554b820dfd556bc4a4ae3c3",
    ),
];

pub fn source(prepared: &Prepared, extras: Extras) -> Result<Source> {
    let key = cache::key((base::key(prepared), SCRIPT, extras));
    let stored = |entry: &Entry| {
        serde_json::from_slice::<Interpreter>(&fs::read(entry.path.join(INTERPRETER)).ok()?).ok()
    };
    if prepared
        .cache
        .find(Shelf::Installations, &key)?
        .is_some_and(|entry| !stored(&entry).is_some_and(|it| it.program.exists()))
    {
        prepared.cache.discard(Shelf::Installations, &key)?;
    }
    let entry = prepared
        .cache
        .entry(Shelf::Installations, &key, |folder| build(prepared, extras, folder))?;
    let mut source = stored(&entry).context("the environment's record is damaged")?.source();
    let venv = entry.path.join("venv");
    source.identity += &format!(" {:?}", fs::metadata(entry.path.join(INTERPRETER))?.modified()?);
    source.installation.program = format!("{VENV}/bin/python");
    source.installation.env = vec![
        ("PATH".into(), format!("{VENV}/bin:/usr/bin:/bin")),
        ("VIRTUAL_ENV".into(), VENV.into()),
    ];
    source.installation.mounts.push(Mount::ReadOnly { source: venv.clone(), target: VENV.into() });
    source.places.push((venv, VENV.into()));
    Ok(Source { built: Some(entry.path.join("built")), _entry: Some(entry), ..source })
}

fn build(prepared: &Prepared, extras: Extras, folder: &Path) -> Result<()> {
    let date = Some(base::date(prepared)?)
        .filter(|date| *date > 0)
        .map(Timestamp::from_second)
        .transpose()?;
    let mut interpreters = Interpreter::installed();
    interpreters.retain(|it| it.minor >= OLDEST_MINOR);
    if let Some(date) = date {
        // Python 3.N comes out in October 2011 + N. A project is likeliest to run on the one before its year.
        let wanted = date.to_zoned(jiff::tz::TimeZone::UTC).year() - 2012;
        interpreters.sort_by_key(|it| (it.minor.abs_diff(wanted.max(0) as u32), it.minor));
    }
    let index = Index::new(&prepared.cache)?;
    let (uv, _held) = uv(prepared, &index)?;
    let mut complaint = None;
    let last = interpreters.len().min(MAX_INTERPRETERS);
    // A project that no interpreter can install may still run from its folder.
    let attempts = interpreters[..last]
        .iter()
        .map(|it| (it, true))
        .chain(interpreters.first().map(|it| (it, false)));
    for (interpreter, as_package) in attempts {
        prepared.step(&format!("installing the dependencies for Python 3.{}", interpreter.minor));
        let order = json!({
            "uv": UV, "venv": VENV, "index": format!("http://{}/simple", Sandbox::GATEWAY), "as_package": as_package,
            "all_extras": extras == Extras::All, "date": date, "listed": requirements::listed(&prepared.tree()?),
        });
        let failure = install(prepared, interpreter, &order, &uv, &index, folder)?;
        if let Some(outage) = index.outage.get() {
            bail!("cannot reach the package index: {outage}");
        }
        match failure {
            None => {
                return Ok(fs::write(folder.join(INTERPRETER), serde_json::to_vec(interpreter)?)?);
            }
            Some(cause) => complaint.get_or_insert(cause),
        };
    }
    bail!(NotNow(match complaint {
        Some(cause) => format!(
            "its environment cannot be built: {cause}; pass --env with a Python that has what it needs"
        ),
        None =>
            format!("building an environment needs Python 3.{OLDEST_MINOR} or later; install it"),
    }))
}

/// Fills `venv` and `built` in `folder`, or says why it could not.
fn install(
    prepared: &Prepared,
    interpreter: &Interpreter,
    order: &serde_json::Value,
    uv: &Path,
    index: &Index,
    folder: &Path,
) -> Result<Option<String>> {
    let [venv, built, empty] = ["venv", "built", "empty"].map(|name| folder.join(name));
    for fresh in [&venv, &built, &empty] {
        host::remove_tree(fresh)?;
        host::create_task_folder(fresh)?;
    }
    let env = PythonEnv {
        sandbox: prepared.settings.sandbox(),
        limits: LIMITS,
        installation: interpreter.source().installation,
        beneath: vec![prepared.history()?],
        bytecode: empty.clone(),
    };
    let mut command = Python { env: &env, tree: &prepared.tree()?, cancel: &Cancel::default() }
        .script(SCRIPT, order, false);
    for mount in &mut command.mounts {
        if let Mount::Layered { target, keep, .. } = mount
            && *target == command.tree
        {
            *keep = Some(built.clone());
        }
    }
    command.mounts.push(Mount::Layered {
        layers: vec![empty],
        target: VENV.into(),
        keep: Some(venv.clone()),
    });
    command.mounts.push(Mount::ReadOnly { source: uv.into(), target: UV.into() });
    // Compiling an extension needs the headers.
    let headers = ["/usr/include".into(), interpreter.program.with_file_name("../include")];
    let headers: std::collections::BTreeSet<PathBuf> =
        headers.iter().flat_map(|it: &PathBuf| it.canonicalize()).collect();
    command.mounts.extend(headers.into_iter().map(Mount::in_place));

    let done = env.sandbox.capture_with_gateway(&command, &|stream| drop(index.serve(stream)))?;
    tracing::debug!(output = done.stderr);
    host::remove_tree(&built.join(".git"))?;
    for layer in [&venv, &built] {
        host::make_layer(layer, SystemTime::UNIX_EPOCH + FILE_DATE)?;
    }
    Ok(match done.end {
        end if end.is_success() => None,
        end if end.is_limit() => Some(format!("installing {}", end.describe(&LIMITS))),
        _ => Some(String::from_utf8_lossy(&done.stdout).trim().into()),
    })
}

/// The uv on `PATH`, or else a pinned one from the package index.
fn uv(prepared: &Prepared, index: &Index) -> Result<(PathBuf, Option<Entry>)> {
    // A version manager's shim would not run in a sandbox.
    let is_binary = |path: &PathBuf| {
        let mut magic = [0; 4];
        fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
            && magic == *b"\x7fELF"
    };
    if let Some(found) = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join("uv"))
        .find(is_binary)
    {
        return Ok((std::path::absolute(found)?, None));
    }
    let pinned =
        PINNED_UV.into_iter().find(|(architecture, ..)| *architecture == env::consts::ARCH);
    let (_, name, checksum) = pinned.context("install uv; none is pinned for this processor")?;
    let entry = prepared.cache.whole_entry(Shelf::Toolchains, &cache::key(checksum), |folder| {
        prepared.step("downloading uv");
        let wheel = index.file("uv", name).context("uv is not on PATH")?;
        let wheel = read_pinned(&wheel.path.join("file"), name, checksum)?;
        let mut archive = zip::ZipArchive::new(io::Cursor::new(wheel))?;
        let version = name.split('-').nth(1).unwrap_or_default();
        let mut program =
            fs::File::options().write(true).create_new(true).mode(0o755).open(folder.join("uv"))?;
        io::copy(&mut archive.by_name(&format!("uv-{version}.data/scripts/uv"))?, &mut program)?;
        Ok(())
    })?;
    Ok((entry.path.join("uv"), Some(entry)))
}
