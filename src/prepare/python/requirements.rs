//! What a project's files say that its tests need, apart from its package metadata.

use fixbay_sandboxes::{RepoPath, Worktree};
use toml_edit::{DocumentMut, Item};

/// Each requirement with the name of its list, such as `test` or `requirements-dev.txt`.
pub fn listed(tree: &Worktree) -> Vec<(String, String)> {
    let mut found = Vec::new();
    let is_list = |path: &RepoPath| {
        path.name().ends_with(".txt")
            && path.as_str().contains("requirements")
            && path.parts().count() <= 2
    };
    for (path, file) in tree.files_under(&RepoPath::root()).filter(|(path, _)| is_list(path)) {
        let text = String::from_utf8_lossy(file.bytes).replace("\\\n", " ");
        let lines = text.lines().filter_map(|line| line.split(" #").next()?.split(" --").next());
        let lines = lines
            .map(str::trim)
            .filter(|line| line.starts_with(char::is_alphanumeric) && !line.contains("://"));
        found.extend(lines.map(|line| (path.to_string(), line.to_owned())));
    }

    found.extend(from_tox(tree).into_iter().map(|requirement| ("tox".into(), requirement)));

    let text = tree.base().get("pyproject.toml").map(|file| String::from_utf8_lossy(file.bytes));
    let Some(project) = text.and_then(|text| text.parse::<DocumentMut>().ok()) else {
        return found;
    };
    let at = |keys: &[&str]| keys.iter().try_fold(project.as_item(), |item, key| item.get(key));
    let mut groups: Vec<(&str, &Item)> = Vec::new();
    for table in [at(&["dependency-groups"]), at(&["tool", "pdm", "dev-dependencies"])] {
        groups
            .extend(table.and_then(Item::as_table_like).into_iter().flat_map(|table| table.iter()));
    }
    let poetry = at(&["tool", "poetry", "group"])
        .and_then(Item::as_table_like)
        .into_iter()
        .flat_map(|table| table.iter());
    groups.extend(poetry.filter_map(|(name, group)| Some((name, group.get("dependencies")?))));
    let plain =
        [at(&["tool", "poetry", "dev-dependencies"]), at(&["tool", "uv", "dev-dependencies"])];
    groups.extend(plain.into_iter().flatten().map(|group| ("dev", group)));
    groups.extend(at(&["tool", "tox", "env_run_base", "deps"]).map(|group| ("tox", group)));
    for (name, group) in groups {
        // Poetry has its own syntax for versions; the date settles those well enough.
        let names = group
            .as_table_like()
            .into_iter()
            .flat_map(|table| table.iter().map(|(package, _)| package));
        let requirements = group.as_array().into_iter().flatten().filter_map(|it| it.as_str());
        found.extend(
            names.chain(requirements).map(|requirement| (name.to_owned(), requirement.to_owned())),
        );
    }
    found
}

/// The `deps` of tox's environments, without the conditions that choose among them.
fn from_tox(tree: &Worktree) -> Vec<String> {
    let files = ["tox.ini", "setup.cfg", "pyproject.toml"].map(|name| tree.base().get(name));
    let texts = files.into_iter().flatten().map(|file| String::from_utf8_lossy(file.bytes));
    texts.flat_map(|text| tox_dependencies(&text)).collect()
}

fn tox_dependencies(settings: &str) -> Vec<String> {
    let mut found = Vec::new();
    let mut is_in_environment = false;
    let mut is_in_deps = false;
    for line in settings.lines().filter_map(|line| line.split('#').next()) {
        let mut value = line.trim();
        if line.starts_with('[') {
            is_in_environment = line.starts_with("[testenv");
            is_in_deps = false;
        } else if !line.starts_with(char::is_whitespace) && !line.is_empty() {
            let (name, rest) = line.split_once('=').unwrap_or_default();
            is_in_deps = is_in_environment && name.trim() == "deps";
            value = rest.trim();
        }
        let requirement = value.split_once(": ").map_or(value, |(_condition, rest)| rest.trim());
        let is_plain =
            requirement.starts_with(char::is_alphanumeric) && !requirement.contains(['{', '/']);
        if is_in_deps && is_plain {
            found.push(requirement.to_owned());
        }
    }
    found
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_deps_of_toxs_environments_are_taken() {
        let settings = "[tox]\nenvlist =\n  py311\n[testenv]\ndeps = attrs>=20 # why\n\n  py{38,39}: six\n  -r more.txt\n  \
                        {[base]deps}\ncommands =\n  pytest\n[testenv:yaml]\ndeps =\n\tPyYAML\n[other]\ndeps = no\n";
        assert_eq!(super::tox_dependencies(settings), ["attrs>=20", "six", "PyYAML"]);
    }
}
