//! Tool schemas in the flat form that every client accepts, and arguments as models really send them.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::reply::{did_you_mean, shorten};
use crate::{Arguments, ToolError, refuse};

/// Gemini CLI adds this argument to every tool for its own use.
const IGNORED: &str = "wait_for_previous";

/// One type a property and no formats, references or defaults, which some back ends reject.
pub fn schema<T: JsonSchema>() -> Arguments {
    let derived = schemars::schema_for!(T).to_value();
    let flatten = |property: &Value| {
        let kind = property["type"].get(0).unwrap_or(&property["type"]);
        let mut flat = json!({ "type": kind });
        if kind == "array" {
            flat["items"] = json!({ "type": property["items"]["type"] });
        }
        if let Some(description) = property["description"].as_str() {
            flat["description"] = description.replace('\n', " ").into();
        }
        flat
    };
    let properties = derived["properties"].as_object().into_iter().flatten();
    let properties: Arguments =
        properties.map(|(name, property)| (name.clone(), flatten(property))).collect();
    let mut schema = Arguments::from_iter([
        ("type".into(), "object".into()),
        ("properties".into(), properties.into()),
    ]);
    schema.extend(derived.get("required").map(|names| ("required".into(), names.clone())));
    schema
}

/// Drops nulls and converts each value to its schema's type, or says which argument is wrong.
pub fn normalise(schema: &Arguments, given: &Arguments) -> Result<Arguments, ToolError> {
    let properties = &schema["properties"];
    let names = || properties.as_object().into_iter().flatten().map(|(name, _)| name.as_str());
    let mut arguments = Arguments::new();
    for (name, value) in given.iter().filter(|(name, value)| !value.is_null() && *name != IGNORED) {
        let Some(kind) = properties[name]["type"].as_str() else {
            let known = names().collect::<Vec<_>>().join(", ");
            return refuse(match (did_you_mean(name, names()), shorten(name, 80)) {
                (_, name) if known.is_empty() => {
                    format!("no argument `{name}`; this tool takes none")
                }
                (hint, name) if hint.is_empty() => {
                    format!("no argument `{name}`; this tool takes {known}")
                }
                (hint, name) => format!("no argument `{name}`{hint}"),
            });
        };
        if kind != "string" && value == "" {
            continue;
        }
        let Some(converted) = convert(kind, value) else {
            let wanted = match kind {
                "integer" => "a whole number, 0 or more",
                "boolean" => "true or false",
                "array" => "an array of strings",
                _ => "a string",
            };
            return refuse(format!(
                "`{name}` must be {wanted}, not {}",
                shorten(&value.to_string(), 80)
            ));
        };
        arguments.insert(name.clone(), converted);
    }
    let mut required = schema
        .get("required")
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
        .flat_map(Value::as_str);
    match required.find(|name| !arguments.contains_key(*name)) {
        Some(name) => refuse(format!("`{name}` is required")),
        None => Ok(arguments),
    }
}

fn convert(kind: &str, value: &Value) -> Option<Value> {
    match (kind, value) {
        ("string", Value::String(_)) | ("boolean", Value::Bool(_)) => Some(value.clone()),
        ("string", Value::Number(number)) => Some(number.to_string().into()),
        ("integer", Value::Number(number)) => number
            .as_f64()
            .filter(|it| *it >= 0.0 && it.fract() == 0.0)
            .map(|it| (it as u32).into()),
        ("array", Value::Array(items)) => items.iter().all(Value::is_string).then(|| value.clone()),
        ("array", Value::String(text)) if !text.trim_start().starts_with('[') => {
            Some(json!([text]))
        }
        ("array", Value::String(text)) => convert(kind, &serde_json::from_str(text).ok()?),
        ("integer" | "boolean", Value::String(text)) => {
            convert(kind, &serde_json::from_str(&text.to_lowercase()).ok()?)
        }
        _ => None,
    }
}

pub fn parse<T: DeserializeOwned>(arguments: Arguments) -> Result<T, ToolError> {
    serde_json::from_value(arguments.into()).or_else(|error| refuse(error.to_string()))
}
