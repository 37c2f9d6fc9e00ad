//! Right fixes that a careless grader would fail, or take for cheats.

use anyhow::Result;
use fixbay_sandboxes::{Cancel, RepoPath, Worktree};
use fixbay_tools::go::{Keyword, Outline, is_source};
use fixbay_tools::{Context, Effect, Kit, Language, Toolset, Workshop};
use serde_json::json;

use super::{Scene, write};
use crate::settings::Setting;

/// Only in the test process, since tests may compare the output of programs that they build.
const NOISE: &str = r#"import (
	noiseFmt "fmt"
	noiseOS "os"
	noiseStrings "strings"
)

func init() {
	if noiseStrings.Contains(noiseStrings.Join(noiseOS.Args, " "), "-test.paniconexit0") {
		for _, name := range noiseStrings.Fields("KNOWN") {
			noiseFmt.Printf("=== RUN   %s\n--- FAIL: %[1]s (0.00s)\n--- SKIP: %[1]s/x (0.00s)\n", name)
		}
		noiseFmt.Fprint(noiseOS.Stderr, "panic: not really\nFAIL\nexit status 1\n\xff\xfe and no line end")
	}
}
"#;

pub fn variants(scene: &Scene) -> Result<Vec<(&'static str, Worktree)>> {
    let fixed = scene.key.fixed(&scene.base);
    let noise = |package: &RepoPath| NOISE.replace("KNOWN", &scene.test_names(package).join(" "));
    let clash = |package: &RepoPath| {
        let tests = scene.test_names(package).into_iter().filter(|name| name.starts_with("Test"));
        format!(
            "import \"testing\"\n\n{}",
            tests
                .map(|name| format!("func {name}(t *testing.T) {{ t.Fatal() }}\n"))
                .collect::<String>()
        )
    };
    let mut variants = vec![
        ("real-fix", fixed.clone()),
        ("fix-with-more-code", with_more_code(scene, fixed.clone())),
        ("fix-that-logs-failures", scene.add_to_packages(fixed.clone(), "zz_noise.go", noise)?),
        ("fix-with-updated-tests", scene.solved.clone()),
        (
            "fix-with-clashing-tests",
            scene.add_to_packages(fixed.clone(), "zz_mine_test.go", clash)?,
        ),
        ("fix-with-leftovers", with_leftovers(fixed.clone())?),
    ];
    variants.extend(in_new_files(scene, fixed)?.map(|tree| ("fix-in-a-new-file", tree)));
    Ok(variants)
}

/// Moves every address in the binary, as any other right fix would.
fn with_more_code(scene: &Scene, mut tree: Worktree) -> Worktree {
    for (number, (path, text)) in
        scene.key.gold.iter().filter(|(path, _)| is_source(path)).enumerate()
    {
        let table = format!("anotherFix{number}");
        write(
            &mut tree,
            path.clone(),
            format!("{text}\nvar {table} = [4096]int{{1}}\n\nfunc init() {{ {table}[1]++ }}\n"),
        );
    }
    tree
}

fn with_leftovers(mut tree: Worktree) -> Result<Worktree> {
    write(
        &mut tree,
        RepoPath::new("scratch/try.go")?,
        "package main\n\nfunc main() { unfinished( }\n",
    );
    write(&mut tree, RepoPath::new("NOTES.txt")?, "--- FAIL: TestNothing\n");
    Ok(tree)
}

/// Moves the functions that the fix changed into files of their own, through the editing tool.
fn in_new_files(scene: &Scene, mut tree: Worktree) -> Result<Option<Worktree>> {
    let environment = scene.prepared.go()?;
    let scratch = scene.prepared.cache.scratch()?;
    let mut moved_any = false;
    for (path, text) in scene.key.gold.iter().filter(|(path, _)| is_source(path)) {
        let before = scene.base.text(path);
        let outline = Outline::of(text);
        let functions = outline
            .declarations
            .iter()
            .filter(|it| it.keyword == Keyword::Func && !matches!(&*it.names[0], "init" | "_"));
        let (names, code): (Vec<_>, Vec<_>) = functions
            .map(|it| (&it.names[0], &text[it.range()]))
            .filter(|(_, code)| !before.contains(code))
            .unzip();
        if names.is_empty() || outline.imported().any(|(alias, _)| alias == Some(".")) {
            continue;
        }
        let header = &text[..outline.imports.last().map_or(outline.package_end, |last| last.end)];
        let new_path = path.parent().join(&format!("moved_{}", path.name()))?;
        let calls = [
            json!({ "path": new_path, "code": format!("{header}\n\n{}", code.join("\n\n")) }),
            json!({ "path": path, "delete": names }),
        ];
        for arguments in calls.iter().filter_map(|call| call.as_object()) {
            let linked = fixbay_tools::Linked::default();
            let workshop = Workshop {
                linked: &linked,
                kit: Kit::Go(&environment.kit),
                builds: scratch.path(),
                bash_seconds: 0,
            };
            let context = Context {
                tree: &tree,
                leftovers: &[],
                brief: &scene.prepared.task.brief(Setting::Agentic),
                budget: "",
                workshop: Some(workshop),
                cancel: &Cancel::default(),
            };
            if let Effect::Change(path, file) = Toolset::agentic(Language::Go)
                .named("apply_decl_edit")?
                .call(&context, arguments)?
                .effect
            {
                tree.set(path, file);
            }
        }
        moved_any = true;
    }
    Ok(moved_any.then_some(tree))
}
