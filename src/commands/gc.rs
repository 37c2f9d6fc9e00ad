//! `gc`: frees the cache, and the cgroups that killed sandboxes left.

use anyhow::Result;
use indicatif::HumanBytes;

use crate::cli::Gc;
use crate::terminal::print;

pub fn run(mut options: Gc) -> Result<bool> {
    options.machine.settings.resolve()?;
    options.machine.settings.sandbox().sweep();
    let collected = options.machine.settings.open_cache()?.collect(options.max_size)?;
    let over = if options.max_size.is_some_and(|most| collected.kept_bytes > most + (1 << 20)) {
        ", which is in use"
    } else {
        ""
    };
    print(match options.machine.json {
        true => serde_json::to_string(&collected)?,
        false => format!(
            "Freed {}. The cache holds {}{over}.",
            HumanBytes(collected.freed_bytes),
            HumanBytes(collected.kept_bytes)
        ),
    })?;
    Ok(true)
}
