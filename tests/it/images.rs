//! Tasks that come as images, pulled from a real registry on loopback. The images are made here
//! from the host's Python, in both of CodeWalk's layouts.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

use crate::environments::{PADDING, bash, packaged_calc, site_packages};
use crate::harness::{Done, Folder, assert_has, assert_verdict, eventually, web_server};
use crate::provisions::{self, PYTEST};
use crate::walk::{FIXED, committed};

/// The user `ali`, with the password `sesame`.
const HTPASSWD: &str = "ali:$2b$04$noMw0L.9Foj1.LzPGU9Z6OC7O2YxzK0AGj6pLaD6zt2TK8E3ouQCu";
const LOGIN: &str = "ali:sesame";

struct Registry {
    server: Child,
    address: String,
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

impl Registry {
    /// Starts one that wants a login, and gives that to the folder's fixbay.
    fn start(folder: &mut Folder) -> Option<Self> {
        provisions::program("docker-registry", &["--version"])?;
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        folder.write("htpasswd", HTPASSWD);
        let config = json!({
            "version": 0.1, "http": { "addr": address }, "storage": { "filesystem": { "rootdirectory": folder.path("registry") } },
            "auth": { "htpasswd": { "realm": "test", "path": folder.path("htpasswd") } },
        });
        folder.write("registry.yml", config.to_string());
        let mut serve = fixbay_sandboxes::host::command("docker-registry");
        let server = serve
            .arg("serve")
            .arg(folder.path("registry.yml"))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        eventually("the registry listens", || TcpStream::connect(&address).is_ok());
        folder.write(
            "docker/config.json",
            json!({ "auths": { &address: { "auth": BASE64_STANDARD.encode(LOGIN) } } }).to_string(),
        );
        folder.env.push(("DOCKER_CONFIG", folder.path("docker").display().to_string()));
        Some(Self { server, address })
    }

    /// Pushes `name:latest`, and returns its reference. The last layer is compressed with zstd.
    fn push(&self, name: &str, env: &[&str], layers: &[&[u8]]) -> String {
        let (url, login) = (
            format!("http://{}/v2/{name}", self.address),
            format!("Basic {}", BASE64_STANDARD.encode(LOGIN)),
        );
        let blob = |kind: &str, bytes: &[u8]| {
            let started = ureq::post(format!("{url}/blobs/uploads/"))
                .header("Authorization", &login)
                .send_empty()
                .unwrap();
            let target = format!(
                "{}&digest={}",
                started.headers()["location"].to_str().unwrap(),
                digest(bytes)
            );
            ureq::put(target).header("Authorization", &login).send(bytes).unwrap();
            json!({ "mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest(bytes), "size": bytes.len() })
        };
        let layers = layers.iter().enumerate().map(|(index, layer)| match index {
            0 => blob("layer.v1.tar", layer),
            _ if index + 1 == layers.len() => {
                blob("layer.v1.tar+zstd", &zstd::encode_all(*layer, 1).unwrap())
            }
            _ => {
                let mut packed =
                    flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                packed.write_all(layer).unwrap();
                blob("layer.v1.tar+gzip", &packed.finish().unwrap())
            }
        });
        let config = blob(
            "config.v1+json",
            json!({ "os": "linux", "config": { "Env": env } }).to_string().as_bytes(),
        );
        let kind = "application/vnd.oci.image.manifest.v1+json";
        let manifest = json!({ "schemaVersion": 2, "mediaType": kind, "config": config, "layers": layers.collect::<Vec<_>>() });
        ureq::put(format!("{url}/manifests/latest"))
            .header("Authorization", &login)
            .content_type(kind)
            .send(manifest.to_string())
            .unwrap();
        format!("{}/{name}:latest", self.address)
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}

/// Files, links written as `-> TARGET`, and whole folders of the host.
fn layer(files: &[(&str, &str)], folders: &[(&str, &Path)]) -> Vec<u8> {
    let mut archive = Builder::new(Vec::new());
    folders.iter().for_each(|(path, source)| archive.append_dir_all(path, source).unwrap());
    for (path, text) in files {
        let mut header = Header::new_gnu();
        header.set_mode(0o755);
        header.set_size(if text.starts_with("-> ") { 0 } else { text.len() as u64 });
        match text.strip_prefix("-> ") {
            Some(target) => {
                header.set_entry_type(EntryType::Symlink);
                archive.append_link(&mut header, path, target).unwrap();
            }
            None => archive.append_data(&mut header, path, text.as_bytes()).unwrap(),
        }
    }
    archive.into_inner().unwrap()
}

/// A layer with a shell, git and Python, and that Python's path and version.
fn system(programs: &Path) -> (Vec<u8>, String, String) {
    let question =
        "import os, sys; print(os.path.realpath(sys.executable), os.path.dirname(os.__file__))";
    let answer = Done::of(Command::new(programs.join("python")).args(["-c", question])).succeeded();
    let (python, library) = answer.trim().split_once(' ').unwrap();
    let is_needed = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        !["test", "site-packages", "__pycache__", "idlelib", "ensurepip"].contains(&&*name)
            && !name.starts_with("config-")
    };
    let modules = walkdir::WalkDir::new(library)
        .into_iter()
        .filter_entry(is_needed)
        .flatten()
        .map(|entry| entry.into_path());
    let tools = ["/bin/bash", "/bin/sed", "/bin/grep", "/bin/ls", "/usr/bin/git", python]
        .map(PathBuf::from);
    let mut files: BTreeSet<PathBuf> =
        modules.filter(|path| path.is_file()).chain(tools.clone()).collect();
    let binaries =
        files.iter().filter(|path| path.extension().is_some_and(|it| it == "so")).chain(&tools);
    let linked = Done::of(Command::new("ldd").args(binaries)).stdout;
    files.extend(
        linked
            .split_whitespace()
            .filter(|word| word.starts_with('/') && !word.ends_with(':'))
            .map(PathBuf::from),
    );

    let mut archive = Builder::new(Vec::new());
    for file in files {
        let inside = file.components().skip(1).fold(PathBuf::new(), |mut path, part| {
            if part.as_os_str() == ".." {
                path.pop();
            } else {
                path.push(part);
            }
            path
        });
        archive.append_path_with_name(&file, inside).unwrap();
    }
    (archive.into_inner().unwrap(), python.into(), library.rsplit('/').next().unwrap().into())
}

#[test]
#[ignore = "slow"]
fn both_layouts_test_the_agents_tree_and_hide_the_future_under_both_back_ends() {
    let mut folder = Folder::new();
    let Some((registry, programs)) =
        Registry::start(&mut folder).zip(provisions::environment(&[PYTEST]))
    else {
        return;
    };
    let (system, python, version) = system(&programs);
    let later = format!("{FIXED}{PADDING}# future-9c03d1\n");
    let base = [(".gitignore", "build/\ngenerated.py\n")];
    let mut row = committed(
        &folder,
        "clone",
        packaged_calc(&base),
        &[("src/calc/__init__.py", &later), ("src/calc/newer.py", &later)],
    );
    let untracked = [
        ("src/calc/generated.py", "MADE = True"),
        ("build/lib/calc/__init__.py", &later),
        ("stray.py", &later),
    ];
    untracked.iter().for_each(|(path, text)| folder.write(&format!("clone/{path}"), text));
    let venv = format!("home = {}\n", Path::new(&python).parent().unwrap().display());
    let activation =
        "conda() { export PATH=/opt/miniconda3/envs/$2/bin:$PATH CONDA_DEFAULT_ENV=$2; }";

    // Where each has its repository and its Python, and the variable that shows it active.
    let layouts = [
        ("testbed", "opt/miniconda3/envs/testbed", "CONDA_DEFAULT_ENV"),
        ("calc", "opt/python", "FLAVOUR"),
    ];
    for (repository, prefix, variable) in layouts {
        let site = format!("{prefix}/lib/{version}/site-packages");
        let installed = layer(
            &[
                (&format!("{prefix}/bin/python"), &format!("-> {python}")),
                (&format!("{prefix}/pyvenv.cfg"), &venv),
                ("opt/miniconda3/etc/profile.d/conda.sh", activation),
                ("opt/gone", &later),
                ("opt/emptied/old", &later),
                ("opt/kept", "still here"),
                ("issue.md", &later),
                ("tmp/g0.patch", &later),
            ],
            &[
                (&site, &site_packages(&programs)),
                (repository, &folder.path("clone")),
                ("opt/backup/.git", &folder.path("clone/.git")),
            ],
        );
        // One is installed in place, and the other as a copy of a later version.
        let installation = match repository {
            "testbed" => (format!("{site}/calc.pth"), "/testbed/src"),
            _ => (format!("{site}/calc/__init__.py"), &*later),
        };
        let top = layer(
            &[
                (&installation.0, installation.1),
                ("opt/.wh.gone", ""),
                ("opt/emptied/new", ""),
                ("opt/emptied/.wh..wh..opq", ""),
            ],
            &[],
        );
        let path = if repository == "calc" {
            "PATH=/opt/python/bin:/usr/bin:/bin"
        } else {
            "PATH=/usr/bin:/bin"
        };
        row["image"] = registry
            .push(
                &format!("acme/{repository}"),
                &[path, "FLAVOUR=testbed"],
                &[&system, &installed, &top],
            )
            .into();

        for sandbox in provisions::back_ends() {
            let mut client = folder.serve(&row, &["--setting=bash", "--sandbox", sandbox]);
            let look = format!(
                "pwd; echo ${variable}; git log --all --format=%s; ls /opt/emptied /opt/kept src/calc"
            );
            let wanted = format!(
                "exit code 0\n/{repository}\ntestbed\nbase\n/opt/kept\n\n/opt/emptied:\nnew\n\nsrc/calc:\n__init__.py\ngenerated.py"
            );
            assert_eq!(bash(&mut client, &look), wanted);
            let search = "grep -rl --exclude-dir=proc --exclude-dir=dev 'future-9c03d[1]' /; ls -d /opt/backup/.git";
            assert_eq!(
                bash(&mut client, search),
                "exit code 2\nls: cannot access '/opt/backup/.git': No such file or directory"
            );
            assert_has(&bash(&mut client, "python -m pytest -q"), "1 failed");
            assert_has(
                &bash(
                    &mut client,
                    "sed -i 's/n + 2/n * 2/' src/calc/__init__.py; python -m pytest -q",
                ),
                "1 passed",
            );
            assert_has(&client.call("submit", json!({})), "Solved");
            assert_eq!(folder.results().pop().unwrap()["sandbox"], sandbox);
        }
        // A built file is in the way, which must not turn a failure into an error.
        assert_verdict(
            &folder.submit(&row, &[("src/calc/generated.py/inside.py", "x = 1")], &[]),
            "unsolved",
            "Tests fail",
        );
    }
    let layers = std::fs::read_dir(folder.cache.join("v1/layers")).unwrap().flatten();
    assert_eq!(layers.filter(|entry| entry.path().join("files/bin/bash").exists()).count(), 1);
}

fn task_with_image(folder: &Folder, image: &str) -> Value {
    let mut row = committed(
        folder,
        &format!("clone-{}", digest(image.as_bytes())),
        packaged_calc(&[]),
        &[("later", "")],
    );
    row["image"] = image.into();
    row
}

#[test]
fn a_pull_that_cannot_be_trusted_or_made_says_why() {
    let mut folder = Folder::new();
    let Some(registry) = Registry::start(&mut folder) else { return };
    let prepare = |folder: &Folder, image: &str| {
        folder.finding(&["prepare"], &task_with_image(folder, image))
    };
    assert_verdict(
        &prepare(&folder, &format!("{}/acme/absent:1", registry.address)),
        "invalid",
        "manifest unknown",
    );
    let empty = registry.push("acme/empty", &[], &[&layer(&[("file", "text")], &[])]);
    assert_verdict(
        &prepare(&folder, &empty),
        "invalid",
        "none of its top folders holds a git repository",
    );

    // A link to a folder of the host leads nowhere, within one layer or from the next.
    folder.write("outside/file", "untouched");
    let link = ("way", &*format!("-> {}", folder.path("outside").display()));
    let through =
        registry.push("acme/through", &[], &[&layer(&[link, ("way/file", "overwritten")], &[])]);
    assert_verdict(&prepare(&folder, &through), "error", "cannot unpack \"way/file\"");
    let layers =
        [layer(&[link], &[]), layer(&[("way/.wh.file", ""), ("way/new", ""), (".wh...", "")], &[])];
    prepare(&folder, &registry.push("acme/stacked", &[], &[&layers[0], &layers[1]]));
    assert_eq!(std::fs::read_dir(folder.path("outside")).unwrap().count(), 1);
    assert_eq!(std::fs::read_to_string(folder.path("outside/file")).unwrap(), "untouched");

    let original = layer(&[("file", "original")], &[]);
    let (damaged, sum) =
        (registry.push("acme/damaged", &[], &[&original]), &digest(&original)[7..]);
    folder.write(
        &format!("registry/docker/registry/v2/blobs/sha256/{}/{sum}/data", &sum[..2]),
        layer(&[("file", "tampered")], &[]),
    );
    assert_verdict(&prepare(&folder, &damaged), "error", "Digest error");

    folder.write("docker/config.json", "{}");
    assert_verdict(
        &prepare(&folder, &registry.push("acme/private", &[], &[&original])),
        "invalid",
        "docker login",
    );
}

#[test]
fn a_mirror_is_asked_in_the_registrys_place_and_its_rate_limit_is_waited_out() {
    let Some(()) = provisions::git() else { return };
    let (folder, refusals) = (Folder::new(), AtomicUsize::new(0));
    // The pull is refused, and so is the question of how long to wait.
    let (url, requests) = web_server(move |path| match path {
        "/v2/" => (200, Vec::new()),
        _ if refusals.fetch_add(1, Ordering::Relaxed) < 2 => (429, b"3".into()),
        _ => (404, Vec::new()),
    });
    let (row, started) = (task_with_image(&folder, "acme/calc:7"), Instant::now());
    let finding = folder.finding(&["prepare", "--image-mirror", &format!("{url}/hub")], &row);
    assert_verdict(&finding, "invalid", "404");
    assert!(started.elapsed().as_secs() >= 3);
    assert_has(requests.lock().unwrap().last().unwrap(), "GET /v2/hub/acme/calc/manifests/7 ");
}
