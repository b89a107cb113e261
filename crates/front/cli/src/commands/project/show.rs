//! `project show`

use anyhow::Result;
use kernway_project::{Project, Section};
use serde_json::{Map, Value, json};

use crate::terminal;

/// A longer value pushes its own note to the right, and not every line's.
const MAX_COLUMN: usize = 56;

pub fn show(project: &Project, json: bool) -> Result<()> {
    let sections = project.sections();
    if !json {
        return terminal::print(outline(&sections));
    }
    let effects = sections.iter().flat_map(|section| {
        let key = |key| format!("{}.{key}", section.path).trim_start_matches('.').to_owned();
        section.settings.iter().map(move |setting| (key(setting.key), setting.effect.into()))
    });
    let mut object = json!(project);
    object["file"] = project.file.display().to_string().into();
    object["warnings"] = json!(project.warnings);
    object["effects"] = effects.collect::<Map<_, _>>().into();
    terminal::print_json(&object)
}

/// Each table is a heading with its name, indented by its depth, above its other settings.
fn outline(sections: &[Section]) -> String {
    let mut rows: Vec<(String, &str)> = Vec::new();
    for section in sections {
        let depth = section.path.split_terminator('.').count();
        let last = section.path.rsplit('.').next().filter(|last| !last.is_empty()).unwrap_or("project");
        let heading = format!("{}{}", "  ".repeat(depth), last.trim_end_matches('s').replace('_', " "));
        let (names, others): (Vec<_>, Vec<_>) = section.settings.iter().partition(|setting| setting.key == "name");
        rows.push(match names.first() {
            Some(name) => (format!("{heading} {}", spell(&name.value)), name.effect),
            None => (heading, ""),
        });
        let indent = "  ".repeat(depth + 1);
        rows.extend(others.iter().map(|it| (format!("{indent}{} = {}", it.key, spell(&it.value)), it.effect)));
    }
    let widths = rows.iter().map(|(setting, _)| setting.chars().count());
    let width = widths.filter(|&width| width <= MAX_COLUMN).max().unwrap_or(0);
    let line = |(setting, effect): &(String, &str)| match *effect {
        "" => format!("{setting}\n"),
        _ => format!("{setting:width$}  # {effect}\n"),
    };
    rows.iter().map(line).collect()
}

fn spell(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), terminal::escaped)
}
