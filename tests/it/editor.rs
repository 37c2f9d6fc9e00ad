//! Properties of the declaration editor, over generated files and over Go's standard library.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};

use fixbay_sandboxes::go::{GoEnv, Module, Toolchain};
use fixbay_sandboxes::{Base, BaseWriter, Cancel, File, Limits, RepoPath, Sandbox, Worktree};
use fixbay_tools::go::{Keyword, Outline, index_packages, qualifiers};
use fixbay_tools::{
    Brief, Context, Effect, GoKit, Kit, Language, Output, ToolError, Toolset, Workshop,
};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::harness::{BINARY, Done, Folder, GOROOT};

/// The tools on a tree of one file, without an episode around them.
struct Workbench {
    kit: GoKit,
    empty: Worktree,
}

static WORKBENCH: LazyLock<Workbench> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("workbench");
    fixbay_sandboxes::host::remove_tree(&folder).unwrap();
    fs::create_dir(&folder).unwrap();
    BaseWriter::new(&folder).unwrap().finish().unwrap();
    let mut index = String::new();
    index_packages(&GOROOT.join("src"), "", &mut index);
    fs::write(folder.join("packages"), index).unwrap();
    let toolchain = Toolchain { root: GOROOT.clone(), version: String::new() };
    let modules = vec![Module {
        folder: RepoPath::root(),
        path: "m".into(),
        toolchain,
        mode: "mod",
        env: Vec::new(),
    }];
    let env = GoEnv {
        history: Vec::new(),
        sandbox: Sandbox::namespaces(BINARY),
        limits: Limits::default(),
        modules,
        module_cache: folder.clone(),
        build_cache: folder.clone(),
    };
    let empty = Worktree::new(Arc::new(Base::open(&folder).unwrap()));
    Workbench {
        kit: GoKit { env, package_index: folder.join("packages"), baseline: folder },
        empty,
    }
});

fn call(source: &str, tool: &str, mut arguments: Value) -> Result<Output, ToolError> {
    let mut tree = WORKBENCH.empty.clone();
    tree.set(RepoPath::new("file.go").unwrap(), Some(File::plain(source)));
    arguments["path"] = "file.go".into();
    let linked = fixbay_tools::Linked::default();
    let workshop = Workshop {
        linked: &linked,
        kit: Kit::Go(&WORKBENCH.kit),
        builds: &WORKBENCH.kit.baseline,
        bash_seconds: 0,
    };
    let brief = Brief {
        language: Language::Go,
        statement: String::new(),
        targets: Vec::new(),
        locked: BTreeSet::new(),
    };
    let context = Context {
        tree: &tree,
        leftovers: &[],
        brief: &brief,
        budget: "",
        workshop: Some(workshop),
        cancel: &Cancel::default(),
    };
    Toolset::agentic(Language::Go).named(tool)?.call(&context, arguments.as_object().unwrap())
}

/// The file after an edit.
fn edit(source: &str, arguments: Value) -> Result<String, ToolError> {
    Ok(match call(source, "apply_decl_edit", arguments)?.effect {
        Effect::Change(_, file) => String::from_utf8(file.unwrap().bytes.to_vec()).unwrap(),
        _ => source.into(),
    })
}

/// Reads a declaration as an agent does, takes off the line numbers, and sends it back.
fn write_back(source: &str, name: &str) -> Result<String, ToolError> {
    let reply = call(source, "read_file", json!({ "symbol": name }))?.text;
    let code = if reply.contains("\n[cut; go on")
        || reply.contains(" bytes; read it alone")
        || reply.contains(" bytes; grep shows")
    {
        let outline = Outline::of(source);
        let units = outline.units().filter(|(_, unit)| unit.names.iter().any(|it| it == name));
        units
            .flat_map(|(holder, unit)| outline.excerpt(holder, unit))
            .map(|range| format!("{}\n", &source[range]))
            .collect::<String>()
    } else {
        reply
            .lines()
            .map(|line| format!("{}\n", line.split_once('\t').map_or("", |(_, text)| text)))
            .collect()
    };
    edit(source, json!({ "code": code }))
}

/// `#` becomes a number that no other declaration of the file has.
const DECLARATIONS: [&str; 19] = [
    "func F#() {}",
    "func   F#( a int )int{\nreturn a}",
    "func F#() string { return `\n}\nfunc Fake() {\n\t` + \"\\\"{\" + string('}') }",
    "func (t *T#[K, V]) M() { /* } */ _ = new(f(1)) // {\n}",
    "func (T#) G[P any](p P) (r struct{ a int }) { return }",
    "func Asm#(x uintptr)",
    "func init() {\n\tprintln(#)\n}",
    "func init() {}",
    "var _ I = T{}",
    "var A#, B# = 1e+3, 0x1p-2",
    "var (\n\t// About V#.\n\tV# = 1 // one\n\n\tW#   = func() {\n\t}\n)",
    "var (X# = 1; Y# = 2)",
    "const (\n\tC# = iota // zero\n\t_\n\t// About D#.\n\tD#\n)",
    "const É# = \"é\" /* after */",
    "type T#[P interface{ ~int | ~string }] struct {\n\tname string `json:\"}\"`\n}",
    "type (\n\tU# = map[string]func()\n\tS#[P any] []P\n)",
    "var L# = a +\n\tb.\n\t\tc",
    "var P# = 1; var Q# = 2",
    "var ()",
];
const LEADS: [&str; 7] = [
    "",
    "\n",
    "\n// Doc.\n",
    "\n/* Block\n   doc. */\n",
    "\n//go:nosplit\n",
    "\n// Loose.\n\n",
    "\n//go:noinline\n//  odd   doc\n",
];

fn go_source() -> impl Strategy<Value = String> {
    let declarations = prop::collection::vec(
        (prop::sample::select(&LEADS), prop::sample::select(&DECLARATIONS)),
        1..10,
    );
    (declarations, any::<[bool; 3]>()).prop_map(|(declarations, [crlf, mark, last_line_end])| {
        let body = declarations.iter().enumerate().map(|(number, (lead, code))| {
            format!("\n{lead}{code}").replace('#', &number.to_string())
        });
        let text = format!(
            "{}package p\n{}{}",
            if mark { "\u{feff}" } else { "" },
            body.collect::<String>(),
            if last_line_end { "\n" } else { "" }
        );
        if crlf { text.replace('\n', "\r\n") } else { text }
    })
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn writing_back_what_was_read_changes_no_byte(source in go_source()) {
        let outline = Outline::of(&source);
        prop_assert_eq!(outline.fault, None);
        for name in outline.names() {
            prop_assert_eq!(&write_back(&source, name)?, &source, "writing back {}", name);
        }
    }

    #[test]
    fn an_edit_leaves_every_other_declaration_as_it_was(source in go_source(), pick in any::<prop::sample::Index>(), deletes in any::<bool>()) {
        let outline = Outline::of(&source);
        let lone: Vec<_> = outline.units().filter(|(_, it)| it.names.len() == 1 && !["init", "_"].contains(&&*it.names[0])).collect();
        prop_assume!(!lone.is_empty());
        let name = &pick.get(&lone).1.names[0];
        let code = name.split_once('.').map_or(format!("var {name} = 42"), |(owner, method)| format!("func ({owner}) {method}() {{}}"));
        let edited = edit(&source, if deletes { json!({ "delete": [name] }) } else { json!({ "code": code }) })?;
        let others = |source: &str| -> Vec<String> {
            let outline = Outline::of(source);
            outline.units().filter(|(_, it)| it.names[0] != *name).map(|(_, it)| source[it.start..it.end].to_owned()).collect()
        };
        prop_assert_eq!(Outline::of(&edited).fault, None);
        prop_assert_eq!(others(&edited), others(&source));
        prop_assert_eq!(Outline::of(&edited).names().filter(|it| it == name).count(), usize::from(!deletes));
        prop_assert_eq!(edited.replace("\r\n", "").contains('\n'), !source.contains('\r'));
    }

    /// The grader reads whatever an agent wrote, and a panic there would cost it nothing.
    #[test]
    fn no_damaged_source_makes_a_tool_panic(source in go_source(), code in go_source(), cuts in any::<[(prop::sample::Index, u8); 2]>()) {
        let [source, code] = [(source, cuts[0]), (code, cuts[1])].map(|(mut text, (at, length))| {
            let start = text.floor_char_boundary(at.index(text.len()));
            let junk = ["", "(", "}", "`", "/*", "\\é", "\nimport (\n", ":=", "\nfunc ", "'\\"][length as usize % 10];
            text.replace_range(start..text.ceil_char_boundary(start + length as usize / 16), junk);
            text
        });
        qualifiers(&Outline::of(&source));
        let calls = [("read_file", json!({ "outline": true })), ("read_file", json!({ "symbol": "F0" })), ("grep", json!({ "pattern": ".", "context": 2 })), ("apply_decl_edit", json!({ "code": code }))];
        for (tool, arguments) in calls {
            prop_assert!(!matches!(call(&source, tool, arguments), Err(ToolError::Sandbox(_))));
        }
    }
}

/// Every file of the standard library, tests included. `FULL=1` makes the tests below sample less.
fn standard_library() -> Vec<(PathBuf, String)> {
    let (mut files, mut folders) = (Vec::new(), vec![GOROOT.join("src")]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() && !path.ends_with("testdata") && !path.ends_with("src/cmd") {
                folders.push(path);
            } else if path.is_file() && path.extension().is_some_and(|it| it == "go") {
                files.push((path.clone(), fs::read_to_string(path).unwrap()));
            }
        }
    }
    files.sort();
    assert!(files.len() > 3000);
    files
}

fn is_full() -> bool {
    std::env::var_os("FULL").is_some()
}

#[test]
fn writing_back_changes_no_byte_of_the_standard_library() {
    let (files, mut tried) = (standard_library(), 0);
    for (path, source) in &files {
        let outline = Outline::of(source);
        let names: BTreeSet<&str> =
            outline.units().map(|(_, unit)| unit.names[0].as_str()).collect();
        for name in names.iter().step_by(if is_full() { 1 } else { names.len() / 4 + 1 }) {
            let written = write_back(source, name)
                .unwrap_or_else(|error| panic!("{}: {name}: {error}", path.display()));
            assert!(written == *source, "{}: {name}", path.display());
            tried += 1;
        }
    }
    println!("{tried} declarations in {} files", files.len());
}

/// Unlike a plain write-back, this goes through placing, gofmt and the settling of imports.
#[test]
fn untidy_copies_of_the_standard_library_come_back_as_they_were() {
    let mut differing = Vec::new();
    for (path, source) in standard_library()
        .into_iter()
        .step_by(if is_full() { 1 } else { 10 })
        .filter(|(_, it)| it.len() < 500_000)
    {
        let outline = Outline::of(&source);
        let functions = outline
            .declarations
            .iter()
            .filter(|it| it.keyword == Keyword::Func && source[..it.code_end].ends_with("\n}"));
        let untidy: String = functions
            .map(|it| format!("{}   }}\n\n", &source[it.start..it.code_end - 1]))
            .collect();
        let imports: String =
            outline.imports.iter().map(|it| format!("{}\n", &source[it.start..it.end])).collect();
        if !untidy.is_empty()
            && edit(&source, json!({ "code": imports + &untidy })).ok().as_ref() != Some(&source)
        {
            differing.push(path);
        }
    }
    assert_eq!(differing, [] as [PathBuf; 0]);
}

#[test]
fn declarations_and_package_names_are_found_where_go_finds_them() {
    let folder = Folder::new();
    let files = standard_library();
    folder.write(
        "files.txt",
        files.iter().map(|(path, _)| format!("{}\n", path.display())).collect::<String>(),
    );
    folder.write("reference.go", include_str!("reference.go"));
    let mut go = Command::new(GOROOT.join("bin/go"));
    go.current_dir(folder.path(""))
        .env("GOCACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("go-cache"))
        .env("CGO_ENABLED", "0");
    let expected = Done::of(go.args(["run", "reference.go", "files.txt"])).succeeded();
    assert_eq!(expected.lines().count(), files.len());
    let differing = files.iter().zip(expected.lines()).filter_map(|((path, source), expected)| {
        let outline = Outline::of(source);
        let spans: Vec<_> = outline
            .declarations
            .iter()
            .map(|it| format!("{}:{}-{}", it.names.join(","), it.start, it.code_end))
            .collect();
        let packages: Vec<_> = qualifiers(&outline).into_keys().collect();
        let found = format!("{} | {}", spans.join(" "), packages.join(" "));
        let words = |line: &str| line.split(' ').map(String::from).collect::<BTreeSet<_>>();
        (found != expected)
            .then(|| format!("{}: {:?}", path.display(), &words(&found) ^ &words(expected)))
    });
    assert_eq!(differing.collect::<Vec<_>>(), [""; 0]);
}
