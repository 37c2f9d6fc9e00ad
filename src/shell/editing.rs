//! `edit`: a file or one declaration in the user's editor, and the call that makes the same change.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use fixbay_sandboxes::{RepoPath, Worktree};
use fixbay_tools::Language;
use fixbay_tools::reply::did_you_mean;
use serde_json::json;

use crate::agents::scripted::Step;
use crate::cache;
use crate::episode::Episode;
use crate::terminal::note;

pub struct Draft {
    path: RepoPath,
    /// The language of the declaration, if it is not the whole file.
    declaration: Option<Language>,
    file_before: String,
    before: String,
    /// It stays until its edit is accepted, and the same `edit` opens it again.
    pub file: PathBuf,
}

fn text_of(tree: &Worktree, path: &RepoPath) -> Result<String> {
    let bytes = tree.get(path).map_or(&[][..], |file| file.bytes);
    Ok(str::from_utf8(bytes).ok().with_context(|| format!("{path} is not UTF-8 text"))?.into())
}

fn declaration(path: &RepoPath, source: &str, symbol: &str) -> Result<String> {
    let outline = Language::of(path).context("a symbol needs a Go or Python file")?.outline(source);
    let (mut text, mut copied) = (String::new(), 0);
    for range in outline.excerpts(symbol).into_iter().flatten() {
        let start = source[..range.start].rfind('\n').map_or(0, |at| at + 1).max(copied);
        copied =
            source[range.end..].find('\n').map_or(source.len(), |at| range.end + at + 1).max(start);
        text += &source[start..copied];
    }
    let hint = || did_you_mean(symbol, outline.names().iter().map(String::as_str));
    ensure!(!text.is_empty(), "no declaration `{symbol}` in {path}{}", hint());
    Ok(text)
}

impl Draft {
    pub fn of(
        episode: &Episode,
        tree: &Worktree,
        path: &str,
        symbol: Option<&str>,
    ) -> Result<Self> {
        let path = tree.resolve(path)?;
        tree.check_write(&path, 0)?;
        let file_before = text_of(tree, &path)?;
        // A shell has no declaration editor.
        let symbol = symbol.filter(|_| episode.tools().named("bash").is_err());
        let before = symbol
            .map_or(Ok(file_before.clone()), |symbol| declaration(&path, &file_before, symbol))?;
        let folder = episode.folder.path().join("drafts").join(&cache::key((&path, symbol))[..8]);
        let (file, origin) = (folder.join(path.name()), folder.join(".origin"));
        if file.exists() && fs::read_to_string(&origin).is_ok_and(|text| text == before) {
            note("Opening the text that was kept from your last try.");
        } else {
            let aside = folder.with_extension(jiff::Timestamp::now().as_millisecond().to_string());
            if fs::rename(&folder, &aside).is_ok() {
                note(format!(
                    "{path} has changed since your last try, whose text is in {}.",
                    aside.display()
                ));
            }
            fs::create_dir_all(folder)?;
            fs::write(origin, &before)?;
            fs::write(&file, &before)?;
        }
        Ok(Self { declaration: symbol.and(Language::of(&path)), path, file_before, before, file })
    }

    pub fn open_in_editor(&self) -> Result<()> {
        let chosen =
            ["VISUAL", "EDITOR"].into_iter().flat_map(env::var).find(|it| !it.trim().is_empty());
        let editor = chosen.unwrap_or("vi".into());
        // Piped commands are the shell's to read.
        let input = if std::io::stdin().is_terminal() { Stdio::inherit() } else { Stdio::null() };
        let status = Command::new("sh")
            .args(["-c", &format!("{editor} \"$1\""), "sh"])
            .arg(&self.file)
            .stdin(input)
            .status()?;
        ensure!(
            status.success(),
            "{editor} ended with {status}, so nothing was changed; what you saved is kept for the next `edit`"
        );
        Ok(())
    }

    /// The call that applies what was saved, unless that is nothing new.
    pub fn call(&self, episode: &Episode, tree: &Worktree) -> Result<Option<Step>> {
        let (path, after) = (
            &self.path,
            fs::read_to_string(&self.file).with_context(|| self.file.display().to_string())?,
        );
        if after == self.before {
            return Ok(None);
        } else if after.trim().is_empty() && self.declaration.is_some() {
            note(
                "An empty text cancels. To remove a declaration, use apply_decl_edit with --delete.",
            );
            return Ok(None);
        } else if text_of(tree, path)? != self.file_before {
            bail!("{path} changed while you were editing; your text is in {}", self.file.display());
        }
        Ok(Some(match self.declaration {
            Some(language) => match removed(language, &self.before, &after) {
                none if none.is_empty() => {
                    ("apply_decl_edit", json!({ "path": path, "code": after }))
                }
                names => {
                    ("apply_decl_edit", json!({ "path": path, "code": after, "delete": names }))
                }
            },
            None if episode.tools().named("bash").is_ok() => {
                let [folder, file] = [&path.parent(), path].map(|it| format!("./{}", it.as_str()));
                let [folder, file] = [shlex::try_quote(&folder)?, shlex::try_quote(&file)?];
                let encoded = BASE64_STANDARD.encode(after);
                (
                    "bash",
                    json!({ "command": format!("mkdir -p {folder} && base64 -d > {file} <<END_\n{encoded}\nEND_") }),
                )
            }
            None => ("edit_file", json!({ "path": path, "new_text": after })),
        }))
    }

    pub fn discard(self) {
        let _ = self.file.parent().map(fs::remove_dir_all);
    }
}

/// The names that were renamed or taken out. A class that only stood around a method is not one.
fn removed(language: Language, before: &str, after: &str) -> Vec<String> {
    let [old, new] = [before, after].map(|code| language.outline(code).names());
    let is_around = |name: &String| old.iter().any(|other| other.starts_with(&format!("{name}.")));
    let is_kept = |name: &String| {
        new.iter().any(|it| {
            it == name || language == Language::Python && name.ends_with(&format!(".{it}"))
        })
    };
    old.iter().filter(|name| !is_around(name) && !is_kept(name)).cloned().collect()
}
