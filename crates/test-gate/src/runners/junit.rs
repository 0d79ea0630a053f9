//! JUnit XML, which any runner can write to `$ZEROSHOT_TEST_REPORT`.

use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::Runner;
use crate::report::{Outcome, Report, TestResult};

/// The limit on nested elements. Each test's id repeats the names of its suites.
const MAX_DEPTH: usize = 64;

pub struct Junit;

/// A `testcase` element.
#[derive(Default)]
pub struct Case {
    pub class_name: String,
    pub name: String,
    pub result: TestResult,
}

impl Runner for Junit {
    fn name(&self) -> &'static str {
        "junit"
    }

    fn command_pattern(&self) -> Option<&'static str> {
        None
    }

    fn support_files(&self) -> &'static [(&'static str, &'static str)] {
        &[("setup.sh", include_str!("support/junit_setup.sh"))]
    }

    fn read_report(&self, text: &str, report: &mut Report) {
        read(text, report, add_case);
    }
}

/// Passes each case to `add`, with the names of its suites. The text may be several documents.
pub fn read(text: &str, report: &mut Report, mut add: impl FnMut(&mut Report, &[String], Case)) {
    if let Err(cause) = parse(text, |suites, case| add(report, suites, case)) {
        report.read_error = Some(format!("a JUnit report cannot be read: {cause}"));
    }
}

/// Adds a case under an id that has its file, its class or else its suites, and its name.
pub fn add_case(report: &mut Report, suites: &[String], mut case: Case) {
    // Vitest gives the file as the class.
    if case.result.file.is_none() && is_script(&case.class_name) {
        case.result.file = Some(std::mem::take(&mut case.class_name));
    }
    let mut parts = Vec::from_iter(case.result.file.as_deref());
    match case.class_name.as_str() {
        // Node's own reporter gives every test the class `test`.
        "" | "test" => {
            let suites = suites.iter().map(String::as_str);
            parts.extend(suites.filter(|suite| Some(*suite) != case.result.file.as_deref()));
        }
        class_name if class_name != case.name => parts.push(class_name),
        _ => {}
    }
    parts.push(case.name.trim());
    parts.retain(|part| !part.is_empty());
    report.add(parts.join("::"), case.result);
}

fn is_script(name: &str) -> bool {
    let extension = name.rsplit_once('.').unwrap_or_default().1;
    ["js", "jsx", "mjs", "cjs", "ts", "tsx", "mts", "cts"].contains(&extension)
}

fn parse(text: &str, mut on_case: impl FnMut(&[String], Case)) -> Result<(), String> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let mut suites = Vec::new();
    let mut case: Option<Case> = None;
    let mut depth = 0;
    let mut has_suite = false;
    loop {
        let event = reader.read_event().map_err(|cause| cause.to_string())?;
        match (event, &mut case) {
            (Event::Start(_), _) if depth == MAX_DEPTH => {
                return Err(format!("it has more than {MAX_DEPTH} nested elements"));
            }
            (Event::Start(element), open_case) => {
                depth += 1;
                let name = element.local_name();
                has_suite |= name.as_ref().starts_with("testsuite");
                match (name.as_ref(), open_case) {
                    ("testsuite", None) => suites.push(attribute(&element, "name")),
                    ("testcase", None) => case = Some(start_case(&element)),
                    (_, Some(case)) => add_detail(&element, &mut case.result),
                    _ => {}
                }
            }
            (Event::End(element), _) => {
                depth -= 1;
                match element.local_name().as_ref() {
                    "testsuite" => drop(suites.pop()),
                    "testcase" => case
                        .take()
                        .into_iter()
                        .for_each(|one| on_case(&suites, one)),
                    _ => {}
                }
            }
            (Event::Text(text), Some(case)) => case.result.output += &text,
            (Event::CData(text), Some(case)) => case.result.output += &text,
            (Event::GeneralRef(name), Some(case)) => {
                case.result.output += &unescape(&format!("&{};", &*name)).unwrap_or_default();
            }
            (Event::Eof, _) if depth > 0 => return Err("it is cut short".into()),
            (Event::Eof, _) if !has_suite => return Err("it has no `testsuite`".into()),
            (Event::Eof, _) => return Ok(()),
            _ => {}
        }
    }
}

fn start_case(element: &BytesStart) -> Case {
    let file = Some(attribute(element, "file")).filter(|file| !file.is_empty());
    Case {
        class_name: attribute(element, "classname"),
        name: attribute(element, "name"),
        result: TestResult {
            file,
            ..TestResult::default()
        },
    }
}

/// Applies an element inside a case. A `flakyFailure` alone is a pass after the runner's own retry.
fn add_detail(element: &BytesStart, result: &mut TestResult) {
    match element.local_name().as_ref() {
        "failure" | "error" => {
            result.outcome = Outcome::Failed;
            result.output += &attribute(element, "message");
        }
        "skipped" => result.outcome = result.outcome.max(Outcome::Skipped),
        _ => {}
    }
    result.output.push('\n');
}

fn attribute(element: &BytesStart, name: &str) -> String {
    let Ok(Some(attribute)) = element.try_get_attribute(name) else {
        return String::new();
    };
    let value = attribute.normalized_value(XmlVersion::Implicit1_0);
    value.unwrap_or(attribute.value).into_owned()
}
