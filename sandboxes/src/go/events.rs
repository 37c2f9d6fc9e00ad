//! Reads a test binary's framed output (`-test.v=test2json`) in bounded memory.
//!
//! Only a line that starts with the framing byte is an event, so a log line that looks like a
//! result is just a log line. Task code can print that byte too: catching this is the grader's job.

use std::collections::{BTreeMap, HashMap};

use crate::{End, Excerpt, Finished};

const FRAME: u8 = 0x16;
/// From Go 1.27: the marks around an error message, and the escape for a mark that a test logged.
const ERROR_MARKS: [u8; 2] = [0x0f, 0x0e];
const ESCAPE: u8 = 0x1b;

const MAX_LINE_BYTES: usize = 16 << 10;
const MAX_NAME_BYTES: usize = 400;
const MAX_TESTS: usize = 50_000;
/// How many tests' output is held at once, and how much for each.
const MAX_OUTPUTS: usize = 256;
const OUTPUT_BYTES: usize = 8 << 10;
const CRASH_BYTES: usize = 256 << 10;

/// What was reported of a top-level test. A name can be reported more than once.
#[derive(Clone, Debug, Default)]
pub struct TestRecord {
    started: u32,
    passed: u32,
    failed: u32,
    skipped: u32,
    paused: bool,
    pub subtests_passed: u32,
    pub subtests_failed: u32,
    pub subtests_skipped: u32,
    /// The full name of the first subtest that passed.
    pub first_subtest: Option<String>,
    /// How long it took, or the quickest of its subtests that failed.
    pub seconds_to_fail: Option<f64>,
}

impl TestRecord {
    /// A later pass never makes up for anything else.
    pub fn passed(&self) -> bool {
        self.passed > 0 && self.passed == self.started && self.failed + self.skipped == 0
    }

    pub fn skipped(&self) -> bool {
        self.skipped > 0 && self.failed == 0
    }

    /// It failed, or it was running when the process ended.
    pub fn failed(&self) -> bool {
        self.failed > 0 || (!self.paused && self.started > self.passed + self.skipped)
    }

    pub fn finished(&self) -> bool {
        self.passed + self.failed + self.skipped > 0
    }
}

#[derive(Debug)]
pub struct TestReport {
    pub end: End,
    /// These three are as in [`Finished`].
    pub starved: bool,
    pub interrupted: bool,
    pub written: BTreeMap<String, bool>,
    pub tests: BTreeMap<String, TestRecord>,
    /// Tests and subtests that failed or never finished, by full name, with what they printed.
    pub failures: Vec<(String, String)>,
    /// The panic or goroutine dump that the output ended with.
    pub crash: Option<String>,
    /// What was printed outside any test.
    pub loose: String,
    /// The output of the first test and its subtests, if it was asked for.
    pub first_output: String,
}

impl TestReport {
    pub fn failed_tests(&self) -> impl Iterator<Item = &String> {
        self.tests.iter().filter(|(_, record)| record.failed()).map(|(name, _)| name)
    }
}

pub struct Events {
    keep_first_output: bool,
    line: Vec<u8>,
    escaped: bool,
    /// The test that output belongs to; empty outside any.
    speaker: String,
    /// An example says what it got only after its result.
    follows_failed_example: bool,
    tests: BTreeMap<String, TestRecord>,
    outputs: HashMap<String, Excerpt>,
    failures: Vec<(String, String)>,
    crash: Option<Excerpt>,
    loose: Excerpt,
    first_output: Excerpt,
}

impl Events {
    pub fn new(keep_first_output: bool) -> Self {
        Self {
            keep_first_output,
            line: Vec::new(),
            escaped: false,
            speaker: String::new(),
            follows_failed_example: false,
            tests: BTreeMap::new(),
            outputs: HashMap::new(),
            failures: Vec::new(),
            crash: None,
            loose: Excerpt::new(OUTPUT_BYTES),
            first_output: Excerpt::new(OUTPUT_BYTES),
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let escaped = std::mem::replace(&mut self.escaped, byte == ESCAPE);
            match byte {
                // An escape that a test printed by itself must not swallow the frame after it, so
                // a frame always starts a line. One in a logged message is then read as an event,
                // as it is by every Go before 1.27.
                FRAME => self.end_line(),
                ESCAPE if escaped => {
                    self.escaped = false;
                    continue;
                }
                _ if ERROR_MARKS.contains(&byte) => continue,
                _ => {}
            }
            self.line.push(byte);
            if byte == b'\n' || self.line.len() >= MAX_LINE_BYTES {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        let mut line = std::mem::take(&mut self.line);
        let event = line.strip_prefix(&[FRAME]).map(String::from_utf8_lossy);
        if !event.is_some_and(|event| self.event(event.trim())) {
            let starts_crash = [&b"panic: "[..], b"fatal error: ", b"SIGQUIT: "]
                .iter()
                .any(|it| line.starts_with(it));
            if starts_crash && self.crash.is_none() {
                self.crash = Some(Excerpt::new(CRASH_BYTES));
            }
            match &mut self.crash {
                Some(crash) => crash.push(&line),
                None => self.output(&line),
            }
        }
        line.clear();
        self.line = line;
    }

    fn output(&mut self, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        if self.keep_first_output && self.tests.len() == 1 && !self.speaker.is_empty() {
            self.first_output.push(bytes);
        }
        if let Some((_, printed)) = self
            .failures
            .last_mut()
            .filter(|(_, it)| self.follows_failed_example && it.len() < OUTPUT_BYTES)
        {
            *printed += &String::from_utf8_lossy(bytes);
        } else if self.speaker.is_empty() {
            self.loose.push(bytes);
        } else if let Some(output) = self.outputs.get_mut(&self.speaker) {
            output.push(bytes);
        } else if self.outputs.len() < MAX_OUTPUTS {
            self.outputs
                .entry(self.speaker.clone())
                .or_insert(Excerpt::new(OUTPUT_BYTES))
                .push(bytes);
        }
    }

    /// Returns whether the line was an event.
    fn event(&mut self, line: &str) -> bool {
        let mut words = line.split_whitespace();
        let action = match (words.next(), words.next()) {
            (Some("PASS" | "FAIL"), None) => "NAME",
            (Some("===" | "---"), Some(action)) => action,
            _ => return false,
        };
        // The process went on, so what looked like a crash was only printed.
        if let Some(printed) = self.crash.take() {
            self.output(printed.to_string().as_bytes());
        }
        let name = words.next().unwrap_or_default();
        let (top, is_subtest) = name.split_once('/').map_or((name, false), |(top, _)| (top, true));
        let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
        self.speaker = if action.ends_with(':') { String::new() } else { name.into() };
        self.follows_failed_example = action == "FAIL:" && name.starts_with("Example");
        if action.ends_with(':') {
            let output = self.outputs.remove(name);
            if action == "FAIL:" && self.failures.len() < MAX_OUTPUTS {
                self.failures
                    .push((name.into(), output.map(|it| it.to_string()).unwrap_or_default()));
            }
        }
        let has_room = self.tests.len() < MAX_TESTS || self.tests.contains_key(top);
        if top.is_empty() || top.len() > MAX_NAME_BYTES || !has_room {
            return true;
        }
        let record = self.tests.entry(top.into()).or_default();
        if action == "FAIL:" {
            let seconds =
                words.next().and_then(|time| time.trim_matches(['(', 's', ')']).parse().ok());
            let seconds: f64 = seconds.unwrap_or(0.0);
            record.seconds_to_fail =
                Some(record.seconds_to_fail.map_or(seconds, |it| it.min(seconds)));
        }
        match (action, is_subtest) {
            ("RUN", false) => record.started += 1,
            ("PAUSE" | "CONT", false) => record.paused = action == "PAUSE",
            ("PASS:", false) => record.passed += 1,
            ("FAIL:", false) => record.failed += 1,
            ("SKIP:", false) => record.skipped += 1,
            ("PASS:", true) => {
                record.subtests_passed += 1;
                record.first_subtest.get_or_insert_with(|| name.into());
            }
            ("FAIL:", true) => record.subtests_failed += 1,
            ("SKIP:", true) => record.subtests_skipped += 1,
            _ => {}
        }
        true
    }

    pub fn finish(mut self, finished: Finished) -> TestReport {
        self.end_line();
        for (name, _) in
            self.tests.iter().filter(|(_, it)| it.failed() && !it.finished()).take(MAX_OUTPUTS)
        {
            self.outputs.entry(name.clone()).or_insert(Excerpt::new(0));
        }
        let unfinished: BTreeMap<_, _> = self.outputs.into_iter().collect();
        self.failures.extend(unfinished.into_iter().filter_map(|(name, output)| {
            let top = self.tests.get(name.split('/').next()?)?;
            top.failed().then(|| (name, output.to_string()))
        }));
        TestReport {
            end: finished.end,
            starved: finished.starved,
            interrupted: finished.interrupted,
            written: finished.written,
            tests: self.tests,
            failures: self.failures,
            crash: self.crash.map(|crash| crash.to_string()),
            loose: self.loose.to_string(),
            first_output: self.first_output.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// `^` stands for the framing byte. The output is fed in pieces of every size.
    fn read(output: &str) -> TestReport {
        let bytes = output.replace('^', "\x16").into_bytes();
        let mut reports = [1, 7, bytes.len()].into_iter().map(|size| {
            let mut events = Events::new(false);
            bytes.chunks(size).for_each(|piece| events.feed(piece));
            events.finish(End::Exited(1).into())
        });
        let first = reports.next().unwrap();
        reports.for_each(|other| assert_eq!(format!("{other:?}"), format!("{first:?}")));
        first
    }

    #[test]
    fn only_framed_lines_are_results() {
        let report = read(
            "^=== RUN   TestA\n--- FAIL: TestA (0.00s)\npanic: no\nhalf a line\x1b^--- PASS: TestA (0.00s)\n--- PASS: TestB (0.00s)\n",
        );
        assert_eq!(report.tests.keys().collect::<Vec<_>>(), ["TestA"]);
        assert!(report.tests["TestA"].passed());
        assert_eq!(report.crash, None);
    }

    #[test]
    fn a_pass_does_not_overwrite_a_failure() {
        let report = read(
            "^=== RUN   TestÄ\n    a_test.go:3: \x0fno\x0e\n^--- FAIL: TestÄ (0.00s)\n^--- PASS: TestÄ (0.00s)\n",
        );
        assert!(!report.tests["TestÄ"].passed());
        assert_eq!(report.failures, [("TestÄ".into(), "    a_test.go:3: no\n".into())]);
    }

    #[test]
    fn a_failed_example_keeps_what_it_got() {
        let report = read(
            "^=== RUN   ExampleA\n^--- FAIL: ExampleA (0.00s)\ngot:\n1\nwant:\n2\n^=== NAME\n^FAIL\n",
        );
        assert_eq!(report.failures, [("ExampleA".into(), "got:\n1\nwant:\n2\n".into())]);
    }

    proptest::proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(1000) })]

        #[test]
        fn no_noise_makes_a_failed_test_pass(
            before in "(\\^|=== |--- |RUN |PASS: |FAIL: |SKIP: |PAUSE |TestA|Example|/|\n|panic: |\x1b|\x0f|é| ){1,40}",
            after in "(\\^|=== |--- |RUN |PASS: |CONT |TestA|/|\n|\x1b| ){0,40}",
        ) {
            let report = read(&format!("{before}^--- FAIL: TestA (0.00s)\n{after}"));
            assert!(!report.tests["TestA"].passed());
        }
    }

    #[test]
    fn a_crash_blames_the_running_test_and_not_the_paused_one() {
        let report = read(
            "^=== RUN   TestA\n^=== PAUSE TestA\n^=== RUN   TestB\n^=== RUN   TestB/x\n^--- SKIP: TestB/x (0.00s)\npanic: boom\n",
        );
        assert_eq!(report.failed_tests().collect::<Vec<_>>(), ["TestB"]);
        assert_eq!(report.tests["TestB"].subtests_skipped, 1);
        assert_eq!(report.crash.as_deref(), Some("panic: boom\n"));
    }
}
