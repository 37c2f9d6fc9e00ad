//! Files to grade: SWE-bench's `{instance_id, model_patch}`, `{task_id, patch}`, and go-swe-bench's
//! saved answers.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_bytes::ByteBuf;
use serde_json::value::RawValue;

use crate::protocols::Saved;
use crate::rows::{Row, RowFile};
use crate::settings::Setting;
use crate::{BadInput, cache};

pub enum Answer {
    Patch(String),
    Saved(Saved),
}

pub struct Prediction {
    pub task: String,
    pub answer: Answer,
    pub agent: Option<String>,
    /// The file and line that it came from.
    pub origin: String,
    /// A digest of its row.
    pub id: String,
}

#[derive(Deserialize)]
struct Fields {
    instance_id: Option<String>,
    task_id: Option<String>,
    // As bytes, since Python writes a byte that is not UTF-8 as half a surrogate pair.
    model_patch: Option<ByteBuf>,
    patch: Option<ByteBuf>,
    model_name_or_path: Option<String>,
}

/// `bare` is the setting of a row that has only an `output`.
pub fn read(path: &Path, bare: Setting) -> Result<Vec<Prediction>, BadInput> {
    let file = RowFile::read(path, &path.to_string_lossy())?;
    let rows = file.rows()?;
    if rows.is_empty() {
        return Err(BadInput(format!("{}: there are no predictions in it", file.name)));
    }
    // SWE-bench also allows one object that holds the predictions by id.
    if let [row] = rows[..]
        && let by_id = row.parse::<BTreeMap<String, &RawValue>>()?
        && !by_id.is_empty()
        && by_id.values().all(|value| value.get().starts_with('{'))
    {
        return by_id
            .into_iter()
            .map(|(id, json)| parse(row.inner(json), Some(id), bare))
            .collect();
    }
    rows.into_iter().map(|row| parse(row, None, bare)).collect()
}

#[derive(Deserialize)]
struct SavedNames {
    id: String,
    model: Option<String>,
}

fn parse(row: Row, id: Option<String>, bare: Setting) -> Result<Prediction, BadInput> {
    // A null patch is an empty answer, but an absent one means that this is some other kind of file.
    let present: BTreeMap<String, &RawValue> = row.parse()?;
    let has = |names: [&str; 2]| names.into_iter().any(|name| present.contains_key(name));
    if !has(["model_patch", "patch"]) {
        if !has(["output", "rounds"]) {
            return Err(row
                .bad("a prediction needs `model_patch` or `patch`, or a saved answer's `output`"));
        }
        let SavedNames { id, model } = row.parse()?;
        return Ok(Prediction {
            task: id,
            answer: Answer::Saved(Saved::parse(row, bare)?),
            agent: model,
            origin: row.origin(),
            id: cache::key(row.json.get()),
        });
    }
    let fields: Fields = row.parse()?;
    let patch = if present.contains_key("model_patch") { fields.model_patch } else { fields.patch };
    let task = fields.instance_id.or(fields.task_id).or(id);
    Ok(Prediction {
        task: task.ok_or_else(|| row.bad("a prediction needs `instance_id` or `task_id`"))?,
        answer: Answer::Patch(String::from_utf8_lossy(&patch.unwrap_or_default()).into()),
        agent: fields.model_name_or_path,
        origin: row.origin(),
        id: cache::key(row.json.get()),
    })
}
