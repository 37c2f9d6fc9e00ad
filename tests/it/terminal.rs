//! The shell in a real pseudo-terminal.

use rexpect::session::{PtySession, spawn_command};

use crate::harness::*;

struct Terminal(PtySession);

impl Terminal {
    fn open(folder: &Folder, arguments: &[&str], env: &[(&str, &str)]) -> Self {
        let mut command = folder.command(arguments);
        command
            .stderr(std::process::Stdio::inherit())
            .env_remove("NO_COLOR")
            .env_remove("VISUAL")
            .env("TERM", "xterm")
            .envs(env.iter().copied());
        Self(spawn_command(command, Some(90_000)).unwrap())
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.0.send(keys).unwrap();
        self.0.flush().unwrap();
        self
    }

    /// Returns what was shown before it.
    #[track_caller]
    fn sees(&mut self, text: &str) -> String {
        self.0.exp_string(text).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Types at the next prompt, and returns what was shown before `reply`.
    #[track_caller]
    fn enter(&mut self, keys: &str, reply: &str) -> String {
        // The line editor asks for pastes to be marked once it is ready for keys.
        self.sees("\x1b[?2004h");
        self.sees("fixbay> ");
        self.press(keys).press("\r").sees(reply)
    }
}

#[test]
fn a_person_picks_a_task_and_solves_it() {
    let folder = Folder::with_own_cache();
    let editor =
        [("EDITOR", "sed -i 's/len(b.entries) {/len(b.entries) || b.entries[id].voided {/'")];
    let mut terminal = Terminal::open(&folder, &["shell"], &editor);
    terminal.sees("workers");
    terminal.press("twice\r").sees("This Go repository has a bug");

    // Tab completes a tool, a path and a symbol, and the code is coloured.
    terminal.enter("rea\tbook.g\tBook.Vo\t", "\x1b[35mfunc\x1b[0m (b *Book) Void");
    terminal.enter("g -i VOID -C0 --glob '*.go'", "voided");
    terminal.enter("grep -z void", "no option -z");
    terminal.enter(
        "edit book.go Void",
        "\x1b[32m+\tif id < 0 || id >= len(b.entries) || b.entries[id].voided {",
    );
    terminal.enter("undo", "Undid call 3.");
    terminal.enter("diff", "No changes yet.");
    terminal.enter("\x1b[A\x1b[A\x1b[A", "Edited book.go");
    terminal.enter("edit_file note.txt new_text='one\rtwo'", "Created note.txt (2 lines)");
    terminal.enter("submit", "Solved. Score: 1.");
    terminal.sees("fixbay> ");
    terminal.press("\x04").0.exp_eof().unwrap();
    let result = &folder.results()[0];
    assert!(
        result["task"] == "book" && result["assisted"] == false && result["calls"] == 7,
        "{result}"
    );

    let mut terminal = Terminal::open(&folder, &["shell", "--task", "book"], &[("NO_COLOR", "1")]);
    terminal.enter("\x12Book.Vo", "func (b *Book) Void(id int) error {");
}

#[test]
fn ctrl_c_stops_the_call_and_not_the_shell() {
    let folder = Folder::new();
    let marker = format!("TestSlow{}", std::process::id());
    folder.write_rows(
        "tasks.jsonl",
        &[calc(&[("slow_test.go", &test("time", &marker, "time.Sleep(time.Hour)"))])],
    );
    let mut terminal = Terminal::open(&folder, &["shell", "tasks.jsonl"], &[]);
    // The spinner names the call.
    terminal.enter(&format!("t -r {marker}"), "go_test_visible");
    eventually("the test to start", || processes_with(&marker) > 0);
    terminal.press("\x03").sees("Stopped. Nothing was changed.");
    assert_eq!(processes_with(&marker), 0);
    terminal.enter("ls", "calc.go");
}

#[test]
fn an_operator_gets_a_real_shell_in_the_sandbox() {
    Folder::for_each_back_end(Folder::new, |folder| {
        folder.write_rows("tasks.jsonl", &[calc(&[])]);
        let mut terminal = Terminal::open(&folder, &["shell", "tasks.jsonl"], &[]);
        terminal.enter("edit_file calc.go 'n + 2' 'n + 3'", "Edited");
        terminal.enter(":sh", "marked as assisted");
        terminal.sees("sandbox:/repo$ ");
        terminal.press("cat calc.go; tty; go version; rm calc.go; sleep 1000\r");
        ["n + 3", "/dev/pts/0", "go version go1."]
            .into_iter()
            .for_each(|text| drop(terminal.sees(text)));
        std::thread::sleep(std::time::Duration::from_millis(500));
        terminal.press("\x03").sees("sandbox:/repo$ ");
        terminal.press("exit\r");
        terminal.enter("cat calc.go", "n + 3");
    });
}
