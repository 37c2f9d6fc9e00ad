//! A tool's arguments as a person types them. All of it follows from the tool's schema.

use fixbay_tools::{Arguments, Tool, Toolset};
use serde_json::Value;

/// Each short name, and how the name of its tool ends. `submit` is final, so it has none.
const ALIASES: [(&str, &str); 9] = [
    ("r", "read_file"),
    ("cat", "read_file"),
    ("ls", "read_file"),
    ("g", "grep"),
    ("b", "_build"),
    ("build", "_build"),
    ("t", "_test_visible"),
    ("test", "_test_visible"),
    ("task", "show_task"),
];

pub fn find_tool(tools: Toolset, word: &str) -> Option<&'static Tool> {
    tools
        .0
        .iter()
        .copied()
        .find(|tool| tool.name == word || aliases(tool).any(|alias| alias == word))
}

pub fn aliases(tool: &Tool) -> impl Iterator<Item = &'static str> {
    ALIASES.into_iter().filter(|(_, ending)| tool.name.ends_with(ending)).map(|(alias, _)| alias)
}

pub struct Parameter {
    pub name: String,
    pub kind: String,
    is_required: bool,
    description: String,
}

pub struct Grammar {
    tool: &'static str,
    pub parameters: Vec<Parameter>,
}

impl Grammar {
    pub fn of(tool: &Tool) -> Self {
        let schema = Value::from((tool.schema)());
        let parameter = |(name, property): (&String, &Value)| Parameter {
            name: name.clone(),
            kind: property["type"].as_str().unwrap_or_default().into(),
            is_required: schema["required"]
                .as_array()
                .is_some_and(|all| all.contains(&name.as_str().into())),
            description: property["description"].as_str().unwrap_or_default().into(),
        };
        Self {
            tool: tool.name,
            parameters: schema["properties"]
                .as_object()
                .into_iter()
                .flatten()
                .map(parameter)
                .collect(),
        }
    }

    /// The optional parameter that alone starts with this letter.
    fn by_letter(&self, letter: char) -> Option<&Parameter> {
        let mut found = self
            .parameters
            .iter()
            .filter(|it| !it.is_required && it.name.starts_with(letter.to_ascii_lowercase()));
        found.next().filter(|_| found.next().is_none())
    }

    pub fn by_name(&self, name: &str) -> Option<&Parameter> {
        self.parameters.iter().find(|it| it.name == name.replace('-', "_"))
    }

    /// Where a bare word goes: to the first parameter that is free and takes its kind.
    pub fn next(&self, given: &Arguments, word: &str) -> Option<&Parameter> {
        self.parameters.iter().find(|it| match &*it.kind {
            "array" => true,
            _ if given.contains_key(&it.name) => false,
            "integer" => word.parse::<u64>().is_ok(),
            "boolean" => word.parse::<bool>().is_ok(),
            _ => true,
        })
    }

    pub fn synopsis(&self) -> String {
        let word = |it: &Parameter| match (&*it.kind, it.is_required) {
            ("boolean", _) => format!(" [--{}]", it.name.replace('_', "-")),
            ("array", _) => format!(" [{}...]", it.name.to_uppercase()),
            (_, true) => format!(" {}", it.name.to_uppercase()),
            (_, false) => format!(" [{}]", it.name.to_uppercase()),
        };
        format!("{}{}", self.tool, self.parameters.iter().map(word).collect::<String>())
    }

    /// One line for each parameter.
    pub fn options(&self) -> String {
        let line = |it: &Parameter| {
            let letter = it
                .name
                .chars()
                .next()
                .filter(|first| !it.is_required && self.by_letter(*first).is_some());
            let short = letter.map(|letter| format!("-{letter},")).unwrap_or_default();
            format!("\n  {short:3} --{:12} {}", it.name.replace('_', "-"), it.description)
                .trim_end()
                .to_owned()
        };
        self.parameters.iter().map(line).collect()
    }

    pub fn parse(&self, line: &str) -> Result<Arguments, String> {
        let words = shlex::split(line);
        let is_one_quote =
            line.starts_with(['\'', '"']) && words.as_ref().is_some_and(|words| words.len() == 1);
        let is_verbatim = |only: &Parameter| {
            !(is_one_quote || line.is_empty() || line.starts_with(&format!("{}=", only.name)))
        };
        match (serde_json::from_str(line), &self.parameters[..]) {
            (Ok(arguments), _) => Ok(arguments),
            (Err(error), _) if line.starts_with("{\"") => {
                Err(format!("not a JSON object: {error}"))
            }
            // A command for bash has quoting of its own.
            (_, [only]) if only.is_required && is_verbatim(only) => {
                Ok(Arguments::from_iter([(only.name.clone(), line.into())]))
            }
            _ => self.assign(words.ok_or("a quote is not closed")?),
        }
    }

    /// Values stay text; the tool converts them as it does a model's.
    pub fn assign(&self, words: Vec<String>) -> Result<Arguments, String> {
        let (mut given, mut words, mut has_options) = (Arguments::new(), words.into_iter(), true);
        let wrong = |problem: String| format!("{problem}; usage: {}", self.synopsis());
        while let Some(word) = words.next() {
            let option = word.strip_prefix('-').filter(|rest| has_options && !rest.is_empty());
            let named = word.split_once('=').and_then(|(name, value)| {
                Some((self.by_name(name.trim_start_matches("--"))?, value))
            });
            let (parameter, value) = match (named.filter(|_| has_options), option) {
                (Some((parameter, value)), _) => (parameter, Some(value.to_owned())),
                (_, Some("-")) => {
                    has_options = false;
                    continue;
                }
                (_, Some(option)) => {
                    let (first, attached) = option.split_at(option.ceil_char_boundary(1));
                    let found = match first.parse() {
                        Ok('-') => self.by_name(attached).map(|it| (it, None)),
                        letter => letter
                            .ok()
                            .and_then(|letter| self.by_letter(letter))
                            .map(|it| (it, Some(attached.to_owned()).filter(|it| !it.is_empty()))),
                    };
                    found.ok_or_else(|| {
                        wrong(format!("no option {word} (put -- before such a value)"))
                    })?
                }
                _ => (
                    self.next(&given, &word).ok_or_else(|| wrong("too many arguments".into()))?,
                    Some(word.clone()),
                ),
            };
            let value = value.or_else(|| {
                if parameter.kind == "boolean" { Some("true".into()) } else { words.next() }
            });
            let value = Value::from(value.ok_or_else(|| wrong(format!("{word} needs a value")))?);
            match given.get_mut(&parameter.name) {
                Some(Value::Array(items)) => items.push(value),
                _ if parameter.kind == "array" => {
                    drop(given.insert(parameter.name.clone(), vec![value].into()))
                }
                _ => drop(given.insert(parameter.name.clone(), value)),
            }
        }
        Ok(given)
    }
}
