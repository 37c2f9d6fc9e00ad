//! The Go code in a model's answer, and which file each piece is for.

use std::collections::HashSet;
use std::sync::LazyLock;

use fixbay_sandboxes::{RepoPath, Worktree};
use fixbay_tools::go::{Outline, next_fence, test_functions};
use regex::Regex;

#[derive(Debug, PartialEq, Eq)]
pub struct Block {
    /// The file that it was said to be.
    pub tag: Option<String>,
    pub code: String,
    /// If not, the answer ended inside it.
    pub is_closed: bool,
}

/// The path in a line such as `// file: a.go`, `**File: a.go**` or `### a.go`.
fn tag_in(line: &str, needs_label: bool) -> Option<String> {
    static TAG: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)^[\s/#*`]*(file(?:name)?\s*:)?[\s*`]*([^\s*`:]+\.go)[\s*`:]*$")
            .expect("the pattern is fixed")
    });
    TAG.captures(line)
        .filter(|found| !needs_label || found.get(1).is_some())
        .map(|found| found[2].into())
}

/// The language after a fence, and what follows that line.
fn after_fence(text: &str) -> (&str, &str) {
    let (info, rest) = text.split_once('\n').unwrap_or((text, ""));
    (info.trim_start_matches('`').trim(), rest)
}

fn next_fence_line(text: &str) -> Option<usize> {
    text.match_indices("```")
        .map(|(at, _)| at)
        .find(|at| text[..*at].rsplit('\n').next().is_some_and(|before| before.trim().is_empty()))
}

fn is_go(info: &str) -> bool {
    matches!(&*info.split([' ', ':']).next().unwrap_or_default().to_lowercase(), "go" | "golang")
}

pub fn blocks(answer: &str) -> Vec<Block> {
    // A model that reasons aloud writes drafts.
    let answer = answer
        .split_once("</think>")
        .filter(|(before, _)| before.trim_start().starts_with("<think>") || !before.contains("```"))
        .map_or(answer, |(_, after)| after);
    let answer = if answer.trim_start().starts_with("<think>") {
        String::new()
    } else {
        answer.replace("\r\n", "\n")
    };
    let (mut found, mut rest, mut carried) = (Vec::new(), answer.as_str(), None);
    while let Some(at) = rest.find("```") {
        let before = rest[..at].trim_end().lines().last().and_then(|line| tag_in(line, false));
        let (info, body) = after_fence(&rest[at..]);
        let is_code = is_go(info) || info.is_empty();
        // A comment that is never closed would hide the fence.
        let end = is_code.then(|| next_fence(body)).flatten().or_else(|| next_fence_line(body));
        let (code, closing) = body.split_at(end.unwrap_or(body.len()));
        // A fence with a language opens a block, whatever came before it.
        let opens_next = is_go(after_fence(closing).0);
        rest = if opens_next { closing } else { closing.trim_start_matches('`') };
        let mut tag = before.or(carried.take());
        if !is_code {
            continue;
        }
        let has_code = |piece: &str| !Outline::of(piece).declarations.is_empty();
        let (mut piece, mut is_tagged) = (String::new(), false);
        for line in code.split_inclusive('\n') {
            match tag_in(line, true).filter(|_| line.trim_start().starts_with("//")) {
                Some(own)
                    if piece.trim().is_empty() && (!is_tagged || tag.as_ref() == Some(&own)) =>
                {
                    (tag, is_tagged) = (Some(own), true)
                }
                // Before any code, a second tag is the file's own heading.
                Some(next) if line.starts_with("//") && has_code(&piece) => found.push(Block {
                    tag: tag.replace(next),
                    code: std::mem::take(&mut piece),
                    is_closed: true,
                }),
                _ => piece += line,
            }
        }
        let is_meant = is_go(info) || tag.is_some() || has_code(&piece);
        match piece.trim().is_empty() {
            true => carried = tag,
            false if is_meant => found.push(Block { tag, code: piece, is_closed: end.is_some() }),
            false => {}
        }
    }
    found
}

impl Block {
    /// Its file among `wanted`: by its tag, and where that leaves a choice, by the names that it declares.
    pub fn file<'a>(&self, wanted: &'a [RepoPath], tree: &Worktree) -> Option<&'a RepoPath> {
        let tag = self.tag.as_deref().map(|tag| tag.trim_start_matches("./"));
        let fits: [fn(&RepoPath, &str) -> bool; 3] = [
            |path, tag| path.as_str() == tag,
            |path, tag| {
                tag.ends_with(&format!("/{path}")) || path.as_str().ends_with(&format!("/{tag}"))
            },
            |path, tag| tag.rsplit('/').next() == Some(path.name()),
        ];
        let by_tag = fits.map(|fits| {
            wanted.iter().filter(|path| tag.is_none_or(|tag| fits(path, tag))).collect::<Vec<_>>()
        });
        let candidates = by_tag.into_iter().find(|paths| !paths.is_empty())?;
        let sent = Outline::of(&self.code);
        let names: HashSet<&str> = sent.names().collect();
        let likeness = |path: &RepoPath| {
            let source = tree.text(path);
            let file = Outline::of(&source);
            (file.names().filter(|name| names.contains(name)).count(), file.package == sent.package)
        };
        let mut ranked: Vec<_> =
            candidates.into_iter().map(|path| (likeness(path), path)).collect();
        ranked.sort();
        let (best @ (shared, fits), path) = ranked.pop()?;
        // Without a tag it may be an example or a test that came with the fix.
        let is_plausible = match sent.package {
            "" => test_functions(&self.code).is_empty(),
            _ => tree.get(path).is_none() || fits && shared > 0,
        };
        (ranked.last().is_none_or(|(second, _)| *second < best) && (tag.is_some() || is_plausible))
            .then_some(path)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    /// `~` stands for a fence.
    fn read(answer: &str) -> Vec<String> {
        let blocks = super::blocks(&answer.replace('~', "```")).into_iter();
        blocks
            .map(|it| {
                format!(
                    "{}|{}{}",
                    it.tag.unwrap_or_default(),
                    it.code.replace("```", "~"),
                    if it.is_closed { "" } else { "…" }
                )
            })
            .collect()
    }

    #[test]
    fn code_is_found_however_it_is_wrapped() {
        let cases: [(&str, &[&str]); 13] = [
            (
                "~go\n// file: a.go\nA\n~\ntext\n**File: b.go**\n\n~Go\r\nB\r\n~",
                &["a.go|A\n", "b.go|B\n"],
            ),
            ("~go\n// file: a.go\n\n~go\nA\n~\n~\n", &["a.go|A\n"]),
            ("~go\n// file: a.go\n~\n~go\nA\n~", &["a.go|A\n"]),
            ("~go\n// file: a.go\nvar A\n// file: b.go\nB~", &["a.go|var A\n", "b.go|B"]),
            ("~go\n// file: a.go\n// File: old.go\nA\n~", &["a.go|// File: old.go\nA\n"]),
            ("1. Run\n  ~sh\n  ls\n  ~\n2. Then\n  ~go\n  A\n  ~", &["|  A\n  "]),
            ("<think>~go\nDraft\n~", &[]),
            ("~go\n// file: a.go\nA\n~go\n// file: b.go\nB", &["a.go|A\n", "b.go|B…"]),
            (
                "~go\n/*\n~\n*/\nvar a = `x` + \"~\" // ~\n~",
                &["|/*\n~\n*/\nvar a = `x` + \"~\" // ~\n"],
            ),
            (
                "~go\nvar a = `never closed\n~\n~go\n/* nor this\n~",
                &["|var a = `never closed\n", "|/* nor this\n"],
            ),
            ("~sh\ngo test\n~\n~\nok\n~\n`~\nfunc A() {}\n`~", &["|func A() {}\n"]),
            ("<think>~go\nDraft\n~</think>~go\nA\n~", &["|A\n"]),
            ("No code.", &[]),
        ];
        cases.into_iter().for_each(|(answer, wanted)| assert_eq!(read(answer), wanted, "{answer}"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: proptest::test_runner::RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn whole_files_come_back_whatever_backticks_they_hold(
            lines in prop::collection::vec(prop::sample::select(&["// ~ é", "/*\n~go\n~\n*/", "var a = \"~\"", "var b = `\n'\"//`", "var c = '`'", "var d = ``"][..]), 1..8),
            noise in "(~|`|go|\n|// file: a.go|/\\*|\"|é| ){0,20}",
        ) {
            let code = lines.join("\n") + "\n";
            let found = read(&format!("~go\n// file: a.go\n{code}~\n{noise}"));
            prop_assert_eq!(&found[0], &format!("a.go|{code}"));
        }
    }
}
