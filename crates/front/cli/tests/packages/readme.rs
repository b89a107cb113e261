//! The README's first screen, which is all before its second heading.

use std::fs;

use crate::machine::{DIGITS, Machine, is_from_source, root};
use crate::workshop::{Run, assert_mentions};

/// Each fenced block, with its language.
fn blocks() -> Vec<(String, String)> {
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    let first_screen = readme.split("\n## ").next().unwrap();
    let fenced = first_screen.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    fenced.map(|(language, text)| (language.to_owned(), text.to_owned())).collect()
}

fn as_command(python: &str) -> String {
    format!("python - <<'END'\n{python}END\n")
}

/// The Python example, as a shell's command.
pub fn python_example() -> String {
    as_command(&blocks().into_iter().find(|(language, _)| language == "python").expect("it has a Python example").1)
}

#[test]
fn every_command_on_the_first_screen_runs_as_it_is_written() {
    let Some(machine) = Machine::with(&["g++"]) else { return };
    let mut script = "copy_checkout checkout; enter_new_environment; cd checkout\n".to_owned();
    script += match is_from_source() {
        true => "ln -s \"$CARGO_TARGET_DIR\" target\n",
        false => "cargo() { [ \"$*\" = 'build --release' ] && mkdir target && ln -s \"$DEBUG\" target/release; }\n",
    };
    for (language, text) in blocks() {
        script += &match language.as_str() {
            // The shell overlooks a failure to the left of `&&`.
            "sh" => text.replace(" && ", "\n"),
            "python" => as_command(&text),
            other => panic!("this test cannot run the README's block of {other:?}"),
        };
    }
    assert_mentions(&script, &["kernway run ", "kernway exec ", "kernway project run "]);
    let printed = machine.shell(&script).succeeds().out;
    assert_eq!(printed.matches(DIGITS).count(), 2, "{printed}");
    assert_mentions(&printed, &["Platform #0: Kernway", "Device #0", "TEST PASSED"]);
}
