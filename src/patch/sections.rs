//! Splits a patch into its parts, one a file, and reads which paths each names.
//!
//! It judges nothing: whether a part applies is for git or `patch` to say.

use fixbay_sandboxes::{PathError, RepoPath};

#[derive(Default)]
pub struct Section<'a> {
    pub text: &'a str,
    /// The files that it writes or removes, as their bytes.
    names: Vec<Vec<u8>>,
    is_from_git: bool,
    has_body: bool,
    /// Without `--binary`, git names a binary file and gives none of its bytes.
    pub lacks_content: bool,
    pub makes_a_link: bool,
    /// The size of the binary file that it unpacks to.
    unpacked_bytes: usize,
}

impl Section<'_> {
    pub fn paths(&self) -> impl Iterator<Item = Result<RepoPath, PathError>> {
        self.names.iter().map(|name| match str::from_utf8(name) {
            Ok(name) => RepoPath::new(name),
            Err(_) => Err(PathError::Control(String::from_utf8_lossy(name).into())),
        })
    }

    /// At least how large a file it writes.
    pub fn written_bytes(&self) -> usize {
        let added =
            self.text.lines().filter(|line| line.starts_with('+') && !line.starts_with("+++ "));
        self.unpacked_bytes.max(added.map(str::len).sum::<usize>().saturating_sub(1))
    }

    pub fn name(&self) -> Option<String> {
        Some(String::from_utf8_lossy(self.names.last()?).into())
    }

    fn read_header(&mut self, line: &str) {
        let after = |starts: &[&str]| starts.iter().find_map(|start| line.strip_prefix(start));
        if let Some(names) = line.strip_prefix("diff --git ") {
            self.is_from_git = true;
            self.add(same_name_twice(names));
        } else if let Some(name) = after(&["--- ", "+++ "]) {
            let name = name.split('\t').next().unwrap_or_default();
            // A copy's source stays as it is, and the header has already named the rest.
            let is_named = self.is_from_git && !self.names.is_empty();
            if name != "/dev/null" && !is_named {
                self.add(Some(without_prefix(unquoted(name))));
            }
        } else if let Some(name) = after(&["rename from ", "rename to ", "copy to "]) {
            self.add(Some(unquoted(name)));
        } else if let Some(size) = line.strip_prefix("literal ") {
            self.unpacked_bytes = size.parse().unwrap_or(0);
        }
        self.makes_a_link |= line == "new file mode 120000";
        self.lacks_content |= self.is_from_git && line.starts_with("Binary files ");
        self.has_body =
            ["@@ ", "Binary files ", "literal ", "delta "].iter().any(|it| line.starts_with(it));
    }

    fn add(&mut self, name: Option<Vec<u8>>) {
        self.names.extend(name.filter(|name| !self.names.contains(name)));
    }
}

/// Their texts add up to the whole patch. Whatever comes before the first file is a part with no path.
pub fn split(patch: &str) -> Vec<Section<'_>> {
    let mut sections = Vec::new();
    let mut current = Section::default();
    let mut start = 0;
    let mut at = 0;
    for line in patch.split_inclusive('\n') {
        let is_new_file =
            line.starts_with("diff ") || current.has_body && is_plain_header(&patch[at..]);
        if is_new_file {
            current.text = &patch[start..at];
            sections.push(std::mem::take(&mut current));
            start = at;
        }
        if !current.has_body {
            current.read_header(line.trim_end_matches('\n'));
        }
        at += line.len();
    }
    sections.push(Section { text: &patch[start..], ..current });
    sections
}

/// Every file that a patch writes or removes.
pub fn touched_paths(patch: &str) -> Vec<RepoPath> {
    let patch = super::applying::with_plain_line_ends(patch);
    split(&patch).iter().flat_map(|section| section.paths().flatten()).collect()
}

fn is_plain_header(text: &str) -> bool {
    let mut lines = text.lines();
    ["--- ", "+++ ", "@@ "].iter().all(|start| lines.next().is_some_and(|it| it.starts_with(start)))
}

/// The name in `a/NAME b/NAME`. It may hold spaces, so only its being there twice shows where it ends.
fn same_name_twice(names: &str) -> Option<Vec<u8>> {
    let (first, second) = names.split_at_checked(names.len() / 2)?;
    let [first, second] = [first, second.strip_prefix(' ')?].map(|it| without_prefix(unquoted(it)));
    (first == second).then_some(first)
}

fn without_prefix(name: Vec<u8>) -> Vec<u8> {
    match name.iter().position(|byte| *byte == b'/') {
        Some(slash) => name[slash + 1..].into(),
        None => name,
    }
}

/// git puts a name with unusual bytes in quotes, with C's escapes.
fn unquoted(name: &str) -> Vec<u8> {
    let Some(inside) = name.strip_prefix('"').and_then(|it| it.strip_suffix('"')) else {
        return name.into();
    };
    let mut plain = Vec::new();
    let mut bytes = inside.bytes();
    while let Some(byte) = bytes.next() {
        if byte != b'\\' {
            plain.push(byte);
            continue;
        }
        plain.extend(bytes.next().map(|escaped| match escaped {
            b'0'..=b'3' => {
                bytes.by_ref().take(2).fold(escaped & 7, |sum, digit| sum * 8 + (digit & 7))
            }
            // Every other letter stands for a control character, and no path may hold any.
            b'a'..=b'z' => b'\t',
            other => other,
        }));
    }
    plain
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_kind_of_change_names_its_files() {
        let hunk = "@@ -1 +1 @@\n--- a/not a header\n+++ b/nor this\n";
        let cases = [
            (
                r#"diff --git "a/caf\303\251 \"x\"" "b/caf\303\251 \"x\"""#.to_owned()
                    + "\nnew file mode 100644\n",
                vec!["café \"x\""],
            ),
            (
                format!("diff --git a/a b/c b/a b/c\n--- a/a b/c\t\n+++ /dev/null\n{hunk}"),
                vec!["a b/c"],
            ),
            ("diff --git a/x b/y z\nrename from x\nrename to y z\n".into(), vec!["x", "y z"]),
            (
                format!("diff --git a/x b/y\ncopy from x\ncopy to y\n--- a/x\n+++ b/y\n{hunk}"),
                vec!["y"],
            ),
            ("diff --git a/x b/x\nold mode 100644\nnew mode 100755\n".into(), vec!["x"]),
            (
                format!(
                    "Hello.\n--- old/x\t2020-01-01\n+++ new/x\n{hunk}--- /dev/null\n+++ b/y\n{hunk}"
                ),
                vec!["x", "y"],
            ),
            (
                format!(
                    "Binary files a/b and b/b differ\ndiff -ru a/x b/x\n--- a/x\n+++ b/x\n{hunk}"
                ),
                vec!["x"],
            ),
            ("--- a/x\r\n+++ b/x\r\n@@ -1 +1 @@\r\n".into(), vec!["x"]),
        ];
        for (patch, wanted) in cases {
            let paths = super::touched_paths(&patch);
            assert_eq!(Vec::from_iter(paths.iter().map(|path| path.as_str())), wanted, "{patch}");
            assert_eq!(String::from_iter(super::split(&patch).iter().map(|it| it.text)), patch);
        }
    }
}
