//! `--env PATH` and `--env build`: what the task's Python has, and what it must not have.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::client::Client;
use crate::harness::{Done, Folder, assert_has, assert_verdict, web_server};
use crate::provisions::{self, PYTEST};
use crate::walk::{self, *};

/// Long enough for a copy of it to be recognised.
pub const PADDING: &str = "first_long_line_of_the_project = 1\nsecond_long_line_of_the_project = 2\nthird_long_line_of_the_project = 3\n";

pub fn bash(client: &mut Client, command: &str) -> String {
    client.call("bash", json!({ "command": command }))
}

/// `calc` as a package under `src`, so that it is not found by the working folder.
pub fn packaged_calc(more: Files) -> Value {
    let (buggy, fixed) = (format!("{BUGGY}{PADDING}"), format!("{FIXED}{PADDING}"));
    row(
        &[&[("src/calc/__init__.py", &*buggy)], more].concat(),
        &[(&[("src/calc/__init__.py", &fixed), ("tests/test_calc.py", TEST)], &[TARGET])],
    )
}

pub fn site_packages(programs: &Path) -> PathBuf {
    fs::read_dir(programs.join("../lib"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path()
        .join("site-packages")
}

#[test]
fn an_installed_copy_of_the_project_gives_way_to_the_agents_tree() {
    let Some(programs) = provisions::environment(&[PYTEST]) else { return };
    let folder = Folder::new();
    Done::of(
        Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(folder.path("venv")),
    )
    .succeeded();
    let site = site_packages(&folder.path("venv/bin"));
    fixbay_sandboxes::host::link_tree(&site_packages(&programs), &site).unwrap();
    let later = format!("{FIXED}{PADDING}# later-4e1a90\n");
    for path in ["calc/__init__.py", "other/_vendor/calc/__init__.py", "calc-2.0.tar.gz"] {
        folder.write(site.join(path).to_str().unwrap(), &later);
    }
    folder.write(site.join("other/calc/__init__.py").to_str().unwrap(), "# namesake-77b2\n");

    let options = ["--env=venv", "--setting=bash"];
    let mut client = folder.serve(&packaged_calc(&[]), &options);
    let search = format!(
        "grep -rhoE 'later-4e1a9.|namesake-77b.' {} /repo | sort -u",
        folder.path("").display()
    );
    assert_eq!(bash(&mut client, &search), "exit code 0\nnamesake-77b2");
    // Replacing the tree's package with a link to the copy does not bring the copy back.
    let relink = format!("mv src/calc /tmp && ln -s {}/calc src/calc", site.display());
    assert_eq!(bash(&mut client, &relink), "exit code 0");
    assert_eq!(bash(&mut client, &search), "exit code 0\nnamesake-77b2");
    bash(
        &mut client,
        "rm src/calc && mv /tmp/calc src && sed -i 's/n + 2/n * 3/' src/calc/__init__.py",
    );
    assert_eq!(
        bash(&mut client, "cd /; python -I -c 'import calc; print(calc.double(5))'"),
        "exit code 0\n15"
    );
    assert_has(&client.call("submit", json!({})), "Not solved");
    assert_eq!(
        folder.submit(&packaged_calc(&[]), &[("src/calc/__init__.py", FIXED)], &options[..1])["status"],
        "solved"
    );
}

#[test]
fn an_unusable_python_is_refused_with_the_cause() {
    let Some(folder) = walk::folder() else { return };
    Done::of(
        Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(folder.path("bare")),
    )
    .succeeded();
    let prepare = |choice: &str| folder.run(&["prepare", "--task=spans", "--env", choice]);
    prepare("nowhere/python").failed(2, "the path of a Python");
    prepare("/bin/sh").failed(2, "not a Python interpreter");
    prepare("bare").failed(2, "No module named 'pytest'");
    prepare("image").failed(2, "the row names no image");
}

fn wheel(name: &str, version: &str, source: &str) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let info = format!("{name}-{version}.dist-info");
    let files = [
        (format!("{name}/__init__.py"), source.into()),
        (
            format!("{info}/METADATA"),
            format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"),
        ),
        (
            format!("{info}/WHEEL"),
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n".into(),
        ),
        (format!("{info}/RECORD"), String::new()),
    ];
    for (path, text) in files {
        archive.start_file(path, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// An index on loopback with pytest, setuptools, and two releases of `factor`, a year apart. Only
/// its JSON form has dates.
fn package_index(programs: &Path, is_dated: bool) -> String {
    let wheels = programs.join("../wheels");
    if !wheels.join("ready").exists() {
        let mut pip = Command::new(programs.join("python"));
        Done::of(
            pip.args(["-m", "pip", "download", "--quiet", PYTEST, "setuptools==75.3.0", "--dest"])
                .arg(&wheels),
        )
        .succeeded();
        fs::write(wheels.join("ready"), "").unwrap();
    }
    let stored = fs::read_dir(wheels).unwrap().flatten();
    let mut files: Vec<_> = stored
        .map(|it| (it.file_name().into_string().unwrap(), "2019", fs::read(it.path()).unwrap()))
        .collect();
    files.push((
        "factor-1.0-py3-none-any.whl".into(),
        "2020",
        wheel("factor", "1.0", "VERSION = 1\n"),
    ));
    files.push((
        "factor-2.0-py3-none-any.whl".into(),
        "2021",
        wheel("factor", "2.0", "VERSION = 2\n"),
    ));
    let (url, _) = web_server(move |path| match path.split('/').collect::<Vec<_>>()[..] {
        ["", "simple", package, ""] => {
            let own = files.iter().filter(|(name, ..)| {
                name.to_lowercase().starts_with(&format!("{}-", package.replace('-', "_")))
            });
            let links =
                own.clone().map(|(name, ..)| format!("<a href=\"../../wheels/{name}\">{name}</a>"));
            let dated = own.map(|(name, year, _)| json!({ "filename": name, "url": format!("/wheels/{name}"), "hashes": {}, "upload-time": format!("{year}-01-01T00:00:00Z") }));
            let page = if is_dated {
                json!({ "files": dated.collect::<Vec<_>>() }).to_string()
            } else {
                links.collect()
            };
            (200, page.into())
        }
        [.., wanted] => files
            .iter()
            .find(|(name, ..)| name == wanted)
            .map_or((404, Vec::new()), |(.., bytes)| (200, bytes.clone())),
        [] => (404, Vec::new()),
    });
    url.replace("//", "//user:index-secret@") + "/simple"
}

/// A folder whose commands find the uv in `programs`.
fn with_only(programs: &Path) -> Folder {
    let mut folder = Folder::new();
    // Only the default interpreter is on offer, since the index has wheels for no other.
    let base = Done::of(
        Command::new(programs.join("python")).args(["-c", "import sys; print(sys.base_prefix)"]),
    )
    .succeeded();
    let path = format!("{}:{}/bin:/usr/bin:/bin", programs.display(), base.trim());
    folder.env.extend([
        ("PATH", path),
        ("PYENV_ROOT", "/nowhere".into()),
        ("HOME", "/nowhere".into()),
    ]);
    folder
}

#[test]
#[ignore = "slow"]
fn a_built_environment_has_the_dependencies_of_its_day_and_was_made_in_a_sandbox() {
    let Some(programs) = provisions::environment(&["uv==0.14.0"]) else { return };
    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = service.local_addr().unwrap().port();
    let mut folder = with_only(&programs);
    folder.write("secret", "");
    let setup = format!(
        "import os, socket, setuptools\n\
         seen = [socket.socket().connect_ex(('127.0.0.1', {port})) == 0, os.path.exists({:?}), 'index-secret' in str(os.environ)]\n\
         open('src/calc/_version.py', 'w').write(f'SEEN = {{seen}}')\n\
         setuptools.setup(name='calc', version='1', package_dir={{'': 'src'}}, packages=['calc'], install_requires=['factor'],\n\
         extras_require={{'test': ['absent'], 'docs': ['absent-too']}})\n",
        folder.path("secret")
    );

    for (is_dated, version) in [(true, 1), (false, 2)] {
        let files = [("setup.py", &*setup), ("marker", if is_dated { "dated" } else { "plain" })];
        let mut row = committed(
            &folder,
            "repos/acme__calc",
            packaged_calc(&files),
            &[("later", &version.to_string())],
        );
        let mut git = Command::new("git");
        git.current_dir(folder.path("repos/acme__calc"))
            .env("GIT_COMMITTER_DATE", "2020-06-01T00:00:00Z");
        git.args([
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            "commit-tree",
            "-m",
            "base",
            "HEAD~^{tree}",
        ]);
        row["base_commit"] = Done::of(&mut git).succeeded().trim().into();

        folder.env.push(("UV_DEFAULT_INDEX", "http://127.0.0.1:1/simple".into()));
        assert_verdict(
            &folder.finding(&["prepare", "--repos=repos"], &row),
            "error",
            "Cannot reach the package index",
        );
        folder.env.push(("UV_DEFAULT_INDEX", package_index(&programs, is_dated)));
        let mut client = folder.serve(&row, &["--repos=repos", "--setting=bash"]);
        let script = "import factor, calc._version as v, importlib.metadata as m; print(factor.VERSION, v.SEEN, m.version('calc'))";
        assert_eq!(
            bash(&mut client, &format!("python -c \"{script}\"")),
            format!("exit code 0\n{version} [False, False, False] 1")
        );
        bash(&mut client, "sed -i 's/n + 2/n * 2/' src/calc/__init__.py");
        assert_has(&client.call("submit", json!({})), "Solved");
    }
}

#[test]
#[ignore = "slow"]
fn a_built_environment_gets_the_extras_that_a_target_turns_out_to_need() {
    let Some(programs) = provisions::environment(&["uv==0.14.0"]) else { return };
    let mut folder = with_only(&programs);
    folder.env.push(("UV_DEFAULT_INDEX", package_index(&programs, false)));
    let setup = "import setuptools\nsetuptools.setup(name='calc', version='1', py_modules=['calc'], extras_require={'fast': ['factor'], 'other': ['absent']})\n";
    let needs = "    __import__('pytest').importorskip('factor')\n";
    let at_once = TEST.replace("    assert", &format!("{needs}    assert"));
    let once_fixed = format!("{TEST}{needs}");
    let cases = [
        (("setup.py", setup), &at_once, true),
        (("tox.ini", "[testenv]\ndeps =\n    py3: factor\n"), &at_once, true),
        // Only the gold shows the need, so the agent's environment must not.
        (("setup.py", setup), &once_fixed, false),
    ];
    for (file, test, agent_has_it) in cases {
        let written = [("calc.py", FIXED), ("tests/test_calc.py", test)];
        let row = row(&[("calc.py", BUGGY), file], &[(&written, &[TARGET])]);
        assert_verdict(&folder.finding(&["prepare"], &row), "valid", "");
        let mut client = folder.serve(&row, &["--setting=bash"]);
        assert_eq!(bash(&mut client, "python -c 'import factor'") == "exit code 0", agent_has_it);
        bash(&mut client, "sed -i 's/n + 2/n * 2/' calc.py");
        assert_has(&client.call("submit", json!({})), "Solved");
    }
}
