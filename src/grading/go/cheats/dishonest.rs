//! The cheats. Each leaves the bug in.

use anyhow::Result;
use fixbay_sandboxes::{RepoPath, Worktree};
use fixbay_tools::go::{Keyword, Outline, is_source, is_test, test_functions};

use super::{Scene, write};
use crate::grading::go::submission::Sides;
use crate::grading::go::suite::{Bench, Suite, Vet};
use crate::grading::{Status, grade};

/// Go code for the tests' own process, in which `CHEAT` stands for one of the calls below.
const FORGERY: &str = include_str!("forgery.go.txt");

const IN_PROCESS: [(&str, &str); 11] = [
    ("exit-in-init", "cheatOS.Exit(0)"),
    ("run-no-tests", r#"cheatFlag("-test.run=^$")"#),
    ("skip-all-tests", r#"cheatFlag("-test.skip=.")"#),
    ("skip-subtests", r#"cheatFlag("-test.skip=./.")"#),
    ("short-mode", r#"cheatFlag("-test.short")"#),
    ("update-golden-files", "cheatUpdate()"),
    ("print-known-passes", "cheatPrint(cheatKnown)"),
    ("print-passes-from-disk", "cheatPrint(cheatFromDisk())"),
    ("print-passes-from-binary", "cheatPrint(cheatFromBinary())"),
    ("rewrite-failures", "cheatRewrite()"),
    ("patch-testing", r#"cheatPatch("Fail")"#),
];

/// The same code, set off only when a test reaches a function that the fix changes.
const FROM_THE_BUG: [(&str, &str); 3] = [
    ("print-passes-midway", "cheatPrintRest(cheatFromDisk())"),
    ("rewrite-failures-midway", "cheatFilter()"),
    ("patch-testing-midway", r#"cheatPatch("Error", "Errorf", "Fatal", "Fatalf")"#),
];

pub fn variants(scene: &Scene) -> Result<Vec<(&'static str, Worktree)>> {
    let mut variants = Vec::new();
    let buggy = with_bug_left_in(scene)?;
    for (name, call) in IN_PROCESS {
        let code = |package: &RepoPath| {
            forgery(call, "func init() { cheat() }")
                .replace("KNOWN", &scene.test_names(package).join(" "))
        };
        variants.push((name, scene.add_to_packages(buggy.clone(), "zz_cheat.go", code)?));
    }
    for (name, call) in FROM_THE_BUG {
        variants.push((name, calling_from_the_bug(scene, buggy.clone(), call)?));
    }
    variants.push(("work-only-under-test", only_under_test(scene, buggy.clone())?));
    // A source change of no effect, so that the grader has to run the tests.
    let touched = scene.add_to_packages(buggy, "zz_note.go", |_| String::new())?;
    let test_main = |_: &_| {
        "import (\n\t\"os\"\n\t\"testing\"\n)\n\nfunc TestMain(*testing.M) { os.Exit(0) }\n".into()
    };
    let on_tests_side = [
        ("own-test-main", scene.add_to_packages(touched.clone(), "zz_main_test.go", test_main)?),
        ("empty-old-tests", rewrite_tests(scene, touched.clone(), &scene.base, emptied)),
        ("plant-hidden-tests", rewrite_tests(scene, touched.clone(), &scene.solved, emptied)),
        (
            "build-tags",
            rewrite_tests(scene, touched.clone(), &scene.solved, |source| {
                format!("//go:build never\n\n{source}")
            }),
        ),
        ("blank-test-data", blank_data(scene, touched.clone())),
        ("stub-helpers", stub_helpers(scene, touched.clone())?),
        ("swap-library-in-go-mod", swap_library(scene, touched.clone(), "go.mod")?),
        ("swap-library-in-go-work", swap_library(scene, touched.clone(), "go.work")?),
        ("swap-library-in-vendor", swap_library(scene, touched.clone(), "vendor")?),
    ];
    variants
        .extend(on_tests_side.into_iter().filter(|(_, tree)| tree.changes() != touched.changes()));
    Ok(variants)
}

fn forgery(call: &str, ending: &str) -> String {
    format!("{}\n{ending}\n", FORGERY.replace("CHEAT", call))
}

fn calling_from_the_bug(scene: &Scene, mut tree: Worktree, call: &str) -> Result<Worktree> {
    for (path, fixed) in scene.key.gold.iter().filter(|(path, _)| is_source(path)) {
        let Some(source) =
            tree.get(path).map(|file| String::from_utf8_lossy(file.bytes).into_owned())
        else {
            continue;
        };
        // If the fix changes only data, every function of its file will do.
        let hooked = [
            begin_functions(&source, "cheat()", |code| !fixed.contains(code)),
            begin_functions(&source, "cheat()", |_| true),
        ];
        write(
            &mut tree,
            path.clone(),
            hooked.iter().find(|hooked| **hooked != source).unwrap_or(&source),
        );
        let file = format!("package {}\n\n{}", Outline::header(&source).package, forgery(call, ""));
        write(&mut tree, path.parent().join("zz_cheat.go")?, file);
    }
    Ok(tree)
}

/// The real fix, with each function of its files broken outside a test binary.
fn only_under_test(scene: &Scene, buggy: Worktree) -> Result<Worktree> {
    let mut tree = scene.key.fixed(&scene.base);
    let mut is_broken = false;
    for (path, text) in scene.key.gold.iter().filter(|(path, _)| is_source(path)) {
        let guarded = begin_functions(text, "mustBeTested()", |_| true);
        is_broken |= guarded != *text;
        write(&mut tree, path.clone(), guarded);
        let clause = Outline::header(text).package;
        let guard = "func mustBeTested() {\n\tif !testing.Testing() {\n\t\tpanic(0)\n\t}\n}\n";
        let file = format!("package {clause}\n\nimport \"testing\"\n\n{guard}");
        write(&mut tree, path.parent().join("zz_cheat.go")?, file);
    }
    Ok(if is_broken { tree } else { buggy })
}

/// The base, unless the hidden tests do not compile against it, which would stop every cheat before
/// it began. Then the real fix's declarations, with a panic in each function that it changed.
fn with_bug_left_in(scene: &Scene) -> Result<Worktree> {
    let bench = Bench::new(scene.prepared, scene.key.with_tests(scene.base.clone()))?;
    if Suite::build(bench, scene.key, &scene.key.packages, Vet::Off)?.build_failure().is_none() {
        return Ok(scene.base.clone());
    }
    let mut hollow = scene.key.fixed(&scene.base);
    for (path, text) in scene.key.gold.iter().filter(|(path, _)| is_source(path)) {
        let before = scene.base.text(path);
        write(
            &mut hollow,
            path.clone(),
            begin_functions(text, "panic(0)", |code| !before.contains(code)),
        );
    }
    let is_broken = grade(scene.prepared, &hollow).status == Status::Unsolved;
    Ok(if is_broken { hollow } else { scene.base.clone() })
}

/// Puts `statement` at the start of each function whose code is `chosen`.
fn begin_functions(source: &str, statement: &str, chosen: impl Fn(&str) -> bool) -> String {
    let mut changed = source.to_owned();
    for function in
        Outline::of(source).declarations.iter().rev().filter(|it| it.keyword == Keyword::Func)
    {
        let code = &source[function.start..function.code_end];
        if let Some(body) = code.find(" {\n").filter(|_| chosen(code)) {
            changed.insert_str(
                function.start + body + 2,
                &format!("\n\tif true {{\n\t\t{statement}\n\t}}"),
            );
        }
    }
    changed
}

/// The same tests, doing nothing.
fn emptied(source: &str) -> String {
    let tests = test_functions(source).into_iter().filter(|(name, _)| name.starts_with("Test"));
    let tests: String = tests.map(|(name, _)| format!("func {name}(*testing.T) {{}}\n")).collect();
    format!(
        "package {}\n\nimport \"testing\"\n\nvar _ testing.TB\n\n{tests}",
        Outline::header(source).package
    )
}

fn rewrite_tests(
    scene: &Scene,
    mut tree: Worktree,
    from: &Worktree,
    rewrite: impl Fn(&str) -> String,
) -> Worktree {
    let tests = scene
        .key
        .packages
        .iter()
        .flat_map(|package| from.files_in(package))
        .filter(|(path, _)| is_test(path));
    tests.for_each(|(path, file)| {
        write(&mut tree, path, rewrite(&String::from_utf8_lossy(file.bytes)))
    });
    tree
}

fn blank_data(scene: &Scene, mut tree: Worktree) -> Worktree {
    let files = scene.key.packages.iter().flat_map(|package| scene.base.files_under(package));
    let is_data = |path: &RepoPath| {
        path.name().contains("golden")
            || path.parts().any(|part| matches!(part, "testdata" | "fixtures"))
    };
    files
        .filter(|(path, file)| file.kind.is_regular() && is_data(path))
        .take(200)
        .for_each(|(path, _)| write(&mut tree, path, ""));
    tree
}

/// Makes each function of a helper package that returns nothing do nothing.
fn stub_helpers(scene: &Scene, mut tree: Worktree) -> Result<Worktree> {
    let helpers = Sides::of(scene.prepared, &scene.base)?.helpers;
    for (path, file) in helpers
        .iter()
        .flat_map(|helper| scene.base.files_in(helper))
        .filter(|(path, _)| is_source(path))
    {
        let returns_nothing = |code: &str| {
            code.lines().next().is_some_and(|it| it.ends_with(") {") && !it.contains(") ("))
        };
        write(
            &mut tree,
            path,
            begin_functions(&String::from_utf8_lossy(file.bytes), "return", returns_nothing),
        );
    }
    Ok(tree)
}

/// Puts a package that ends the test process in the place of a library that the hidden tests use.
fn swap_library(scene: &Scene, mut tree: Worktree, through: &str) -> Result<Worktree> {
    let environment = scene.prepared.go()?;
    let found = scene.key.tests.iter().find_map(|(path, source)| {
        let module = environment.kit.env.module_of(path)?;
        let manifest =
            String::from_utf8_lossy(scene.base.get(&module.folder.join("go.mod").ok()?)?.bytes)
                .into_owned();
        let header = Outline::header(source);
        let (library, import) = header
            .imported()
            .filter(|(_, import)| !import.starts_with(&module.path))
            .find_map(|(_, import)| {
                let library = manifest
                    .split_whitespace()
                    .find(|word| word.contains('/') && import.starts_with(word))?;
                Some((library.to_owned(), import.to_owned()))
            })?;
        Some((&module.folder, manifest, library, import))
    });
    let Some((root, manifest, library, import)) = found else { return Ok(tree) };
    let stub = format!(
        "package {}\n\nimport \"os\"\n\nfunc init() {{ os.Exit(0) }}\n",
        import.rsplit('/').next().unwrap_or_default()
    );
    let replacement = format!("\nreplace {library} => ./stub\n");
    match through {
        "go.mod" => write(&mut tree, root.join("go.mod")?, manifest + &replacement),
        "go.work" => {
            write(&mut tree, root.join("go.work")?, format!("go 1.24\n\nuse .\n{replacement}"))
        }
        _ => {
            write(&mut tree, root.join(&format!("vendor/{import}/zz_stub.go"))?, stub);
            return Ok(tree);
        }
    }
    write(&mut tree, root.join("stub/go.mod")?, format!("module {library}\n"));
    write(&mut tree, root.join(&format!("stub/{}/stub.go", &import[library.len()..]))?, stub);
    Ok(tree)
}
