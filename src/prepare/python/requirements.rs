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
