//! A linter's findings, from SARIF or from its text. What cannot be trusted as a whole is a crash.

use std::fmt;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;
use serde_json::Value;
use url::Url;
use zeroshot_protocol::constraints::Linter;

use super::{LinterOutput, MAX_OUTPUT_BYTES};
use zeroshot_sandbox::job::Exit;

const END_BYTES: usize = 4 << 10;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Finding {
    pub path: String,
    /// From 1, or 0 if it has none. So is the column.
    pub line: usize,
    pub column: usize,
    pub message: String,
}

/// The error completes a sentence about the linter.
pub fn of(
    linter: &Linter,
    LinterOutput {
        exit,
        stdout,
        stderr,
        directory,
    }: LinterOutput,
) -> Result<Vec<Finding>, String> {
    if stdout.len().max(stderr.len()) > MAX_OUTPUT_BYTES {
        return Err("printed more than 64 MiB; have it check less.".into());
    }
    let [stdout, stderr] =
        [stdout, stderr].map(|text| anstream::adapter::strip_str(&text).to_string());
    let crash = |what: String| {
        Err(format!(
            "{what}.{}{}",
            end("stdout", &stdout),
            end("stderr", &stderr)
        ))
    };
    let means_findings = |code: &u8| exit == Exit::Status((*code).into());
    let has_findings = linter
        .exit_codes
        .as_deref()
        .unwrap_or(&[1])
        .iter()
        .any(means_findings);
    let inside = format!("{}/", directory.display());
    let found = match json_in(&stdout) {
        Some(json) => in_sarif(json, &directory),
        None => Ok([&stdout, &stderr]
            .into_iter()
            .flat_map(|text| in_text(&text.replace(&inside, "")))
            .collect()),
    };
    match found {
        Err(fault) => crash(fault),
        _ if stderr.contains("error: could not compile `") => crash(format!(
            "{exit} before it had checked all; if lints stopped it, add `-- --cap-lints warn`"
        )),
        _ if has_stopped_early(&stdout) || has_stopped_early(&stderr) => {
            crash("crashed, or stopped early".into())
        }
        Ok(found)
            if found
                .iter()
                .any(|finding| finding.message.contains("No such file or directory")) =>
        {
            crash("lacks a file that it was to read".into())
        }
        Ok(found) if exit != Exit::SUCCESS && found.is_empty() => {
            crash(format!("{exit}, with no finding that can be read"))
        }
        _ if exit != Exit::SUCCESS && !has_findings => crash(format!(
            "{exit}, which is a crash unless it is among the linter's `exitCodes`"
        )),
        found => found,
    }
}

/// With old findings printed first, the status alone would not tell: Python, Node and Java give 1 for a crash.
fn has_stopped_early(text: &str) -> bool {
    static SIGN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^(Traceback \(most recent call last\):|\s+at .+:[0-9]+\)?\s*$|Found .+ \(errors prevented further checking\))").expect("the pattern is valid")
    });
    SIGN.is_match(text)
}

fn end(name: &str, text: &str) -> String {
    match text.trim_end() {
        "" => String::new(),
        text => format!(
            "\nThe end of its {name}:\n{}",
            &text[text.ceil_char_boundary(text.len().saturating_sub(END_BYTES))..]
        ),
    }
}

/// From the line where JSON begins, since a wrapper such as `make` may print its own lines first.
fn json_in(stdout: &str) -> Option<&str> {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?m)^\u{feff}?(\[\s*)?\{\s*""#).expect("the pattern is valid")
    });
    START
        .find(stdout)
        .map(|start| stdout[start.start()..].trim_start_matches('\u{feff}'))
}

fn in_text(text: &str) -> Vec<Finding> {
    static PLAIN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^([^\s:|](?:[^:|]|:[^\s0-9:|])*):([0-9]+)(?::([0-9]+))?:\s+(\S.*)$")
            .expect("the pattern is valid")
    });
    // As rustc and ruff print by default: the message, and under it the place.
    static ARROW: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^\s*--> (.+):([0-9]+):([0-9]+)()$").expect("the pattern is valid")
    });
    let (mut found, mut header) = (Vec::new(), None);
    for line in text.lines().map(str::trim_end) {
        let (place, message) = match (ARROW.captures(line), PLAIN.captures(line)) {
            (Some(place), _) => (place, header.take()),
            // The hours of a time are no file.
            (_, Some(place))
                if place[1].contains(['.', '/'])
                    || !place[1].ends_with(|last: char| last.is_ascii_digit()) =>
            {
                let message = place.get(4).map(|message| message.as_str());
                (place, message)
            }
            _ => {
                header = Some(line.trim()).filter(|line| !line.is_empty());
                continue;
            }
        };
        let number = |index| {
            place
                .get(index)
                .and_then(|digits| digits.as_str().parse().ok())
                .unwrap_or(0)
        };
        let is_aside = |message: &&str| {
            ["note:", "help:"]
                .iter()
                .any(|word| message.starts_with(word))
        };
        found.extend(
            message
                .filter(|message| !is_aside(message))
                .map(|message| Finding {
                    path: place[1].trim_start_matches("./").into(),
                    line: number(2),
                    column: number(3),
                    message: message.into(),
                }),
        );
    }
    found
}

fn in_sarif(json: &str, directory: &Path) -> Result<Vec<Finding>, String> {
    let mut found = Vec::new();
    let mut logs = serde_json::Deserializer::from_str(json).into_iter::<Value>();
    let mut next = logs.next();
    while let Some(log) = next {
        let log = log.map_err(|fault| format!("printed broken JSON ({fault})"))?;
        let runs = log["runs"]
            .as_array()
            .ok_or("printed JSON that is not SARIF; have it print SARIF or text")?;
        for run in runs {
            if members(&run["invocations"])
                .any(|invocation| invocation["executionSuccessful"] == false)
            {
                return Err("says in its SARIF that it did not succeed".into());
            }
            let results = run["results"]
                .as_array()
                .ok_or("printed a SARIF run with no `results`")?;
            found.extend(
                results
                    .iter()
                    .filter(|result| counts(result))
                    .map(|result| in_result(run, result, directory)),
            );
        }
        next = json[logs.byte_offset()..]
            .trim_start()
            .starts_with('{')
            .then(|| logs.next())
            .flatten();
    }
    Ok(found)
}

fn counts(result: &Value) -> bool {
    let is_in_force = |suppression: &Value| {
        suppression["status"]
            .as_str()
            .is_none_or(|status| status == "accepted")
    };
    !matches!(
        result["kind"].as_str(),
        Some("pass" | "notApplicable" | "informational")
    ) && result["baselineState"] != "absent"
        && !members(&result["suppressions"]).any(is_in_force)
}

fn in_result(run: &Value, result: &Value, directory: &Path) -> Finding {
    let place = &result["locations"][0]["physicalLocation"];
    let file = match (
        &place["artifactLocation"],
        place["artifactLocation"]["index"].as_u64(),
    ) {
        (file, Some(index)) if file["uri"].is_null() => {
            &run["artifacts"][index as usize]["location"]
        }
        (file, _) => file,
    };
    let base = file["uriBaseId"]
        .as_str()
        .and_then(|id| run["originalUriBaseIds"][id]["uri"].as_str());
    let path = || {
        let url = Url::from_directory_path(directory)
            .ok()?
            .join(base.unwrap_or_default())
            .ok()?;
        let path = url.join(file["uri"].as_str()?).ok()?.to_file_path().ok()?;
        Some(
            path.strip_prefix(directory)
                .unwrap_or(&path)
                .display()
                .to_string(),
        )
    };
    let (rule, message) = (
        result["ruleId"].as_str().or(result["rule"]["id"].as_str()),
        &result["message"],
    );
    let text = message["text"]
        .as_str()
        .map_or_else(|| message.to_string(), str::to_owned);
    let number = |name: &str| place["region"][name].as_u64().unwrap_or(0) as usize;
    Finding {
        path: path().unwrap_or_else(|| file["uri"].as_str().unwrap_or_default().into()),
        line: number("startLine"),
        column: number("startColumn"),
        message: format!("{} {text}", rule.unwrap_or_default())
            .trim()
            .replace(&format!("{}/", directory.display()), ""),
    }
}

fn members(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.path)?;
        let numbers = [self.line, self.column]
            .into_iter()
            .take_while(|number| *number > 0);
        numbers
            .into_iter()
            .try_for_each(|number| write!(formatter, ":{number}"))?;
        write!(formatter, ": {}", self.message)
    }
}
